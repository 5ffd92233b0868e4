"""Reads each payload of a run once, however many steps it passes through."""

import re
from collections.abc import Set
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Final

from whobroke.signals.views import RunView
from whobroke.text.values import Source, Value
from whobroke.text.words import digest_of_word, digests_in, end_of, start_of, text_of

FOUND: Final = 0x5A5A5A58
"""Sets the marks of the values in tools' results apart from those of the values in the input."""
ANY_VALUE: Final = digest_of_word("any value")
_MOST_SEARCHED: Final = 200_000
_MOST_READ: Final = 8000
_SHORT: Final = 400
_EXCERPT: Final = 320
_LETTERS: Final = re.compile(r"[a-z\xe0-\u0dff]{1,8}|[^\W\d_]")


def _read(text: str, is_prose: bool) -> tuple[list[int], frozenset[int]]:
    """In data, a flag is joined to the name of its field, since it says nothing without that."""
    found = digests_in(text if is_prose else text.replace('":true', "true").replace('":false', "false"))
    return found, frozenset(found)


_read_short: Final = lru_cache(maxsize=2048)(_read)
"""Many of them come again and again."""


class Text(Source):
    __slots__ = ("_marks", "all", "in_order", "payload", "raw")

    def __init__(self, payload: Any, raw: str) -> None:
        super().__init__(raw)
        self.payload, self.raw = payload, raw
        read = raw
        if len(raw) > _MOST_READ // 3:  # The limit is in bytes, so that about as many words are read in every script.
            read = text_of(raw, _MOST_READ * 500 // len(raw[:500].encode(errors="replace")))
        self.in_order, self.all = (_read if len(read) > _SHORT else _read_short)(read, type(payload) is str)
        self._marks: list[tuple[Value, tuple[int, ...], tuple[int, ...]]] | None = None

    def digests(self, most: int) -> frozenset[int]:
        """Of the first and the last different words."""
        if len(self.all) <= most:
            return self.all
        first, last = (
            islice(dict.fromkeys(part), count)
            for part, count in ((self.in_order[: 3 * most], most * 3 // 4), (self.in_order[:-most:-1], most // 4))
        )
        return frozenset(chain(first, last))

    def marks(self) -> list[tuple[Value, tuple[int, ...], tuple[int, ...]]]:
        """Its first values, with what each is known by from run to run."""
        if self._marks is None:
            self._marks, text = [], self.text
            for value, end in zip(self.values, self.ends, strict=True):
                start = end - len(value.text)
                before = _LETTERS.search(text[max(0, start - 14) : start][::-1].lower())
                after = _LETTERS.search(text[end : end + 10].lower())
                self._marks.append(
                    (value, *_marks(value.shape, before[0] if before else "", after[0] if after else ""))
                )
        return self._marks

    def is_marked(self, value: Value, marks: Set[int]) -> bool:
        found = (mark for each, of_all, of_any in self.marks() if each is value for mark in (*of_all, *of_any))
        return any(mark in marks or mark ^ FOUND in marks for mark in found)

    def excerpt(self, showing: str = "") -> str:
        if len(raw := self.raw) <= _EXCERPT:
            return raw
        if showing and (at := self.text.find(showing.lower())) > (half := _EXCERPT // 2):
            return start_of(end_of(raw, len(raw) - min(at, len(raw)) + half), _EXCERPT)
        return start_of(raw, _EXCERPT * 3 // 4) + end_of(raw, _EXCERPT // 4)[1:]


@lru_cache(maxsize=2**14)
def _marks(shape: str, before: str, after: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those that hold if all such values are passed on, and those that hold if any is."""
    names = [shape, before and f"{before} {shape}", after and f"{shape} {after}"]
    return tuple(map(digest_of_word, filter(None, names))), (
        digest_of_word(f"any {shape}"),
        ANY_VALUE,
    )


def _raw(payload: Any) -> str:
    return text_of(payload, _MOST_SEARCHED).replace("\\n", " ")


@lru_cache(maxsize=64)
def _read_prompt(text: str) -> Text:
    return Text(text, _raw(text)).afresh()


def keeps_content(whole: RunView) -> bool:
    return not whole.settings.privacy or whole.settings.privacy.content


class Texts:
    def __init__(self) -> None:
        self._by_id: dict[int, tuple[Any, Text]] = {}
        self._by_text: dict[str, Text] = {}

    @classmethod
    def of(cls, whole: RunView) -> "Texts":
        found: Texts = whole.memo.get(cls) or whole.memo.setdefault(cls, cls())
        return found

    @classmethod
    def request(cls, whole: RunView) -> Text | None:
        """What was asked. None if that is not recorded, or if no content is to be kept."""
        asked = whole.input if whole.input is not None or not whole.turns else whole.turns[0].input
        return None if asked is None or not keeps_content(whole) else cls.of(whole)[asked]

    def prompt(self, text: str) -> Text:
        """A system prompt, which many runs share."""
        if id(text) not in self._by_id:
            self._by_id[id(text)] = text, _read_prompt(text).afresh()
        return self[text]

    def __getitem__(self, payload: Any) -> Text:
        if known := self._by_id.get(id(payload)):
            return known[1]
        raw = _raw(payload)
        text = self._by_text.get(raw) or self._by_text.setdefault(raw, Text(payload, raw))
        self._by_id[id(payload)] = payload, text  # To hold the payload keeps its id from being used again.
        return text
