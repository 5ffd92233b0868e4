"""Words, values and debris, in several scripts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whobroke.text.debris import debris_in
from whobroke.text.values import Source, lost_values
from whobroke.text.words import digest_of_word, digests_in, split_at, words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Où est ma_commande ?", ["où", "est", "ma", "commande"]),
        ("我要退款", ["我要", "要退", "退款"]),
        ("मेरा ऑर्डर", ["मेरा", "ऑर्डर"]),
        ("طلب ٤٢", ["طلب", "42"]),
    ],
)
def test_words(text, expected):
    assert words(text) == expected


@given(st.lists(st.sampled_from(["Refund", "café", "退款", "मेरा", "42", "a_b", "—", "。"])), st.sampled_from(" ,\n"))
def test_the_quick_way_to_digests_agrees_with_the_words(parts, separator):
    text = separator.join(parts)
    assert digests_in(text) == list(map(digest_of_word, words(text)))


@given(st.text(), st.lists(st.text(max_size=4), max_size=3))
def test_marking_words_loses_no_text(text, marks):
    assert "".join(part for part, _ in split_at(text, marks)) == text


@pytest.mark.parametrize(
    ("given_text", "passed", "lost"),
    [
        ("Order A-48213 costs 1,250.00", "A-48213: 1250", []),
        ("Order A-48213", "Order A-48999", ["a-48213"]),
        ('{"format": "v2", "order": 48213}', "Order 48213", []),
        ("订单48213", "已查到48213号", []),
        ("طلب ٤٨٢١٣", "order 48213", []),
        ("Revenue was 4,812", "Revenue was 7,300", ["4,812"]),
    ],
)
def test_which_values_are_lost(given_text, passed, lost):
    assert [each.text for each in lost_values(Source(given_text), Source(passed))[0]] == lost


@pytest.mark.parametrize(
    ("text", "has_debris"),
    [
        ("Dear {{name}},", True),
        ("Done.<|im_end|>", True),
        ("It is [object Object].", True),
        ("Dear Ana, 5% off.", False),
    ],
)
def test_debris(text, has_debris):
    assert bool(debris_in(text, is_prose=True)) == has_debris
