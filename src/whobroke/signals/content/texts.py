"""The payloads of one run, each read once however many steps it passes through."""

import re
from collections.abc import Set
from functools import lru_cache
from typing import Any, Final

from whobroke.signals.views import RunView
from whobroke.text.values import Source, Value
from whobroke.text.words import digest_of_word, text_of, words

FOUND: Final = 0x5A5A5A58
"""Sets the marks of the values in tools' results apart from those of the values in the input."""
ANY_VALUE: Final = digest_of_word("any value")
_MOST_SEARCHED: Final = 200_000
_MOST_READ: Final = 12_000
_EXCERPT: Final = 320
_LETTERS: Final = re.compile(r"[a-z\xe0-\u0dff]{1,8}|[^\W\d_]")


class Text(Source):
    __slots__ = ("_marks", "all", "payload", "raw", "words")

    def __init__(self, payload: Any, raw: str) -> None:
        super().__init__(raw)
        self.payload, self.raw = payload, raw
        read = raw if len(raw) <= _MOST_READ else text_of(raw, _MOST_READ)
        # A flag says nothing without the name of its field.
        self.words = words(read if type(payload) is str else read.replace('":true', "true").replace('":false', "false"))
        self.all = frozenset(map(digest_of_word, self.words))
        self._marks: list[tuple[Value, tuple[int, ...], tuple[int, ...]]] | None = None

    def digests(self, most: int) -> frozenset[int]:
        """Of the first and the last different words."""
        if len(self.all) <= most:
            return self.all
        different = list(dict.fromkeys(self.words))
        return frozenset(map(digest_of_word, different[: most * 3 // 4] + different[-(most // 4) :]))

    def marks(self) -> list[tuple[Value, tuple[int, ...], tuple[int, ...]]]:
        """Its first values, with what each is known by from run to run."""
        if self._marks is None:
            self._marks, text = [], self.text
            for value, end in zip(self.values, self.ends, strict=True):
                start = end - len(value.text)
                before, after = (
                    _LETTERS.search(text[max(0, start - 14) : start][::-1]),
                    _LETTERS.search(text, end, end + 10),
                )
                self._marks.append(
                    (value, *_marks(value.shape, before[0] if before else "", after[0] if after else ""))
                )
        return self._marks

    def is_marked(self, value: Value, marks: Set[int]) -> bool:
        found = (mark for each, of_all, of_any in self.marks() if each is value for mark in (*of_all, *of_any))
        return any(mark in marks or mark ^ FOUND in marks for mark in found)

    def excerpt(self, showing: str = "") -> str:
        if showing and len(self.raw) > _EXCERPT and (at := self.text.find(showing.lower())) > _EXCERPT // 2:
            return f"… {self.raw[at - _EXCERPT // 2 : at + _EXCERPT // 2]}"
        return self.raw if len(self.raw) <= _EXCERPT else text_of(self.raw, _EXCERPT)


@lru_cache(maxsize=2**14)
def _marks(shape: str, before: str, after: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those that hold if all such values are passed on, and those that hold if any is."""
    names = [shape, before and f"{before} {shape}", after and f"{shape} {after}"]
    return tuple(map(digest_of_word, filter(None, names))), (
        digest_of_word(f"any {shape}"),
        ANY_VALUE,
    )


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

    def __getitem__(self, payload: Any) -> Text:
        if id(payload) not in self._by_id:
            raw = text_of(payload, _MOST_SEARCHED).replace("\\n", " ")
            text = self._by_text.get(raw) or self._by_text.setdefault(raw, Text(payload, raw))
            self._by_id[id(payload)] = payload, text  # To hold the payload keeps its id from being used again.
        return self._by_id[id(payload)][1]
