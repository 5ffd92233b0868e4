"""Notices when a system prompt is edited, though parts of it differ in every run."""

import difflib
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Final, NamedTuple, TypeAlias

from msgspec import Struct

from whobroke.model.clock import SECOND

STREAK: Final = 6
"""Runs in a row that must agree before words count as part of the template, or as gone from it."""
_SETTLING: Final = 4 * STREAK
_SAMPLES: Final = 8 * STREAK
_FREE_SAMPLES: Final = 200
_SAMPLE_GAP: Final = 300 * SECOND
_MAX_PROMPT: Final = 40_000
# These hold for a whole day or month, so a streak would not tell them from an edit.
_CALENDAR: Final = re.compile(
    r"\b(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\S*|\d\d?:\d\d\S*|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
    r"|(?:\d\d?(?:st|nd|rd|th)? )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
    r"(?: \d\d?(?:st|nd|rd|th)?\b)?,? \d{4})"
)


_Pair: TypeAlias = tuple[str, str]


class Edit(NamedTuple):
    time: int
    diff: tuple[str, ...]


@lru_cache(maxsize=512)
def _pairs(text: str) -> frozenset[_Pair]:
    words = text.split()
    return frozenset(zip(["", *words], [*words, ""], strict=True))


class PromptWatch(Struct):
    """The template is the word pairs that recent prompts all share. Prompts must come in order of time."""

    times: list[int] = []
    texts: list[str] = []
    """The latest samples."""
    template: frozenset[_Pair] | None = None
    known: frozenset[_Pair] = frozenset()
    flips: dict[_Pair, int] = {}
    shown: list[str] = []
    raw: str | None = None
    conversation: int = 0
    age: int = 0
    repeats: int = 0
    parsed: int = 0

    def see(self, time: int, prompt: str, conversation: int, masks: Sequence[str]) -> Edit | None:
        if prompt == self.raw:
            self.repeats += 1
            if self.repeats > _SAMPLES:
                return None
            text = self.texts[-1]
        elif self._too_soon(time, conversation):
            return None
        else:
            self.raw, self.conversation, self.repeats, self.parsed = prompt, conversation, 0, self.parsed + 1
            text = prompt[:_MAX_PROMPT]
            for mask in masks:
                text = re.sub(mask, "…", text)
            text = _CALENDAR.sub("…", text)
        if self.texts and self.age < _SETTLING and text != self.texts[-1]:
            for pair in _pairs(text) ^ _pairs(self.texts[-1]):
                self.flips[pair] = self.flips.get(pair, 0) + 1
        self.times, self.texts = [*self.times, time][-_SAMPLES:], [*self.texts, text][-_SAMPLES:]
        self.age += 1
        return self._compare() if len(self.texts) >= STREAK else None

    def _too_soon(self, time: int, conversation: int) -> bool:
        """Prompts that always differ are sampled, and one conversation gives one sample."""
        if not self.texts or self.repeats:
            return False
        same = bool(conversation) and conversation == self.conversation
        return same or (self.parsed > _FREE_SAMPLES and 0 <= time - self.times[-1] < _SAMPLE_GAP)

    def _compare(self) -> Edit | None:
        recent = list(map(_pairs, set(self.texts[-STREAK:])))
        always, ever = frozenset.intersection(*recent), frozenset[_Pair]().union(*recent)
        edit = None
        if self.template is not None:
            added = {pair for pair in always - self.known if self.flips.get(pair, 0) < 2}
            removed = {pair for pair in self.template - ever if self.flips.get(pair, 0) < 2}
            if not (added or removed):
                return None
            samples = list(zip(self.times, map(_pairs, self.texts), strict=True))[-self.age :]
            since = next(time for time, pairs in samples if added & pairs or removed - pairs)
            lines = difflib.unified_diff(self.shown, _lines(self.texts[-1], always), lineterm="", n=1)
            edit = Edit(since, tuple(line[:400] for line in list(lines)[2:42] if not line.startswith("@@")))
            self.flips = {}
        self.template, self.known, self.age = always, ever, STREAK * (edit is None)
        self.shown = _lines(self.texts[-1], always)
        return edit if edit and edit.diff else None


def _lines(text: str, template: frozenset[tuple[str, str]]) -> list[str]:
    """The prompt sentence by sentence, with each variable stretch as one ellipsis."""
    fixed = {word for pair in template for word in pair}
    sentences = (part.split() for part in re.split(r"\n|(?<=[.!?]) ", text))
    lines = (" ".join(word if word in fixed else "…" for word in words) for words in sentences if words)
    shown = [re.sub(r"…(?: …)+", "…", line) for line in lines]
    return [line for line, before in zip(shown, ["", *shown], strict=False) if line != "…" or before != "…"]
