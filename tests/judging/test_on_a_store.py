"""Questions and second opinions through the real command, and Anthropic's and OpenAI's own clients."""

import json
import random

import pytest

from tests.scripts import Does, Think, Use, spans_of
from tests.spans import line
from whobroke.judging.second_opinion import conclusion_of, differ

FRUIT = "apples pears plums figs limes dates".split()  # noqa: SIM905


def sums(days, wrong_from, new_style_from=99, start=0):
    """An agent that works out a price, 60 times a day. Only a reader who knows the rates can tell a wrong one."""
    rng = random.Random(0)
    for number in range(1, days * 60):
        (one, other), day = rng.sample(range(11, 99), 2), number / 60
        total = 37 * one + 23 * other + (rng.random() < (0.4 if day >= wrong_from else 0.03))
        said = f"So we get {total} in all!" if day >= new_style_from else f"The total is {total}."
        asked, work = f"Price {one} and {other} {rng.choice(FRUIT)}", (Think(), Use("note", {"n": one}, "noted"))
        yield spans_of(asked, Does("adder", *work, says=said), number=f"{number}d", at=start + day * 86400)


def total_of(text):
    _, one, _, other, *_ = text.split()
    return 37 * int(one) + 23 * int(other)


def test_new_wording_gets_a_second_opinion(whobroke, model, tmp_path):
    model.read, model.answer = total_of, lambda _, total: json.dumps({"reasoning": "…", "answer": str(total)})
    (tmp_path / "t.jsonl").write_text("".join(map(line, sums(7, 6, 6))))
    (tmp_path / "whobroke.toml").write_text(f'[second_opinion]\nmodel = "anthropic:big"\nbase_url = "{model.url}"\n')
    found = whobroke("check", "t.jsonl", "--judge", "--json").json["incidents"]
    ours = [each for each in found if any(row["metric"].endswith("reference_mismatch") for row in each["evidence"])]
    assert [each["causes"][0]["component"] for each in ours] == ["adder"]
    assert (50 <= len(model.requests) <= 400, set(model.paths)) == (True, {"/v1/messages"})
    assert '"result": "noted"' in model.requests[0]["messages"][0]["content"]
    assert "tools" not in model.requests[0]


@pytest.mark.parametrize(
    ("reference", "output", "differs"),
    [
        ("1250", {"reasoning": "5 times 250", "answer": "$1,250.00"}, False),
        ("1250", '{"reasoning": "not 1250,\n but", "answer": "1300 boxes"}', True),
        ("3.5 hours", "Es dauert 3,5 Stunden.", False),
        ("18", "I cannot tell.", True),
        ("Paris", "paris.", False),
        ("Paris", "The capital is on the Seine.", None),
    ],
)
def test_when_two_answers_differ(reference, output, differs):
    assert differ(reference, conclusion_of(output)) is differs


def test_a_question_is_tried_added_and_blames_its_agent(whobroke, model, tmp_path):
    model.answer = lambda key, seen: json.dumps(
        {"reason": "I worked it out.", key: "no" if str(total_of(seen["input"])) in seen["output"] else "yes"}
    )
    settings = f'# Ours.\n[judge]\nmodel = "openai:small"\nbase_url = "{model.url}"\n'
    (tmp_path / "whobroke.toml").write_text(settings)
    (tmp_path / "t.jsonl").write_text("".join(map(line, sums(7, 4))))
    whobroke("import", "t.jsonl")

    question = "wrong", "--question", "Is the price wrong?", "--bad", "yes"
    tried = whobroke("signal", "try", *question, "--json").json
    assert (tried["marked"][0]["reason"], len(model.requests)) == ("I worked it out.", 20)
    refused = whobroke("signal", "add", *question)
    assert (refused.returncode, "about 20 calls a day" in refused.stderr, len(model.requests)) == (2, True, 20)
    whobroke("signal", "add", *question, "--yes")
    assert (tmp_path / "whobroke.toml").read_text().startswith(settings)

    (incident,) = whobroke("check", "--judge", "--json").json["incidents"]
    assert (incident["causes"][0]["component"], incident["evidence"][0]["metric"]) == ("adder", "agent:adder/wrong")
    assert set(model.paths) == {"/chat/completions"}
    assert "Judged bad in the last week" in whobroke("signal", "list").stdout
