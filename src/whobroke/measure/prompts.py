"""Notices when a system prompt is edited, though parts of it differ in every run."""

import difflib
import re
from collections import Counter, deque
from collections.abc import Sequence
from typing import Final, NamedTuple

from whobroke.model.clock import SECOND

STREAK: Final = 6
"""Runs in a row that must agree before words count as part of the template, or as gone from it."""
_SETTLING: Final = 4 * STREAK
_FREE_SAMPLES: Final = 200
_SAMPLE_GAP: Final = 300 * SECOND
_MAX_PROMPT: Final = 40_000
# These hold for a whole day or month, so a streak would not tell them from an edit.
_CALENDAR: Final = re.compile(
    r"\b(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\S*|\d\d?:\d\d\S*|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
    r"|(?:\d\d?(?:st|nd|rd|th)? )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
    r"(?: \d\d?(?:st|nd|rd|th)?\b)?,? \d{4})"
)


class _Sample(NamedTuple):
    time: int
    text: str
    pairs: frozenset[tuple[str, str]]


class Edit(NamedTuple):
    time: int
    diff: tuple[str, ...]


class PromptWatch:
    """The template is the word pairs that recent prompts all share. Prompts must come in order of time."""

    def __init__(self, masks: Sequence[str]) -> None:
        self._masks = [*map(re.compile, masks), _CALENDAR]
        self._samples: deque[_Sample] = deque(maxlen=8 * STREAK)
        self._template: frozenset[tuple[str, str]] | None = None
        self._known: set[tuple[str, str]] = set()
        self._flips: Counter[tuple[str, str]] = Counter()
        self._shown: list[str] = []
        self._raw: str | None = None
        self._conversation: str | None = None
        self._age = self._repeats = self._parsed = 0

    def see(self, time: int, prompt: str, conversation: str | None) -> Edit | None:
        if prompt == self._raw:
            self._repeats += 1
            if self._repeats > self._samples.maxlen:  # type: ignore[operator]
                return None
            sample = self._samples[-1]._replace(time=time)
        elif self._too_soon(time, conversation):
            return None
        else:
            self._raw, self._conversation, self._repeats = prompt, conversation, 0
            self._parsed += 1
            sample = self._sample(time, prompt)
        if self._samples and self._age < _SETTLING:
            self._flips.update(sample.pairs ^ self._samples[-1].pairs)
        self._samples.append(sample)
        self._age += 1
        return self._compare() if len(self._samples) >= STREAK else None

    def _too_soon(self, time: int, conversation: str | None) -> bool:
        """Prompts that always differ are sampled, and one conversation gives one sample."""
        if not self._samples or self._repeats:
            return False
        same = conversation is not None and conversation == self._conversation
        return same or (self._parsed > _FREE_SAMPLES and 0 <= time - self._samples[-1].time < _SAMPLE_GAP)

    def _sample(self, time: int, prompt: str) -> _Sample:
        text = prompt[:_MAX_PROMPT]
        for mask in self._masks:
            text = mask.sub("…", text)
        words = text.split()
        return _Sample(time, text, frozenset(zip(["", *words], [*words, ""], strict=True)))

    def _compare(self) -> Edit | None:
        recent = list({id(sample.pairs): sample.pairs for sample in list(self._samples)[-STREAK:]}.values())
        always, ever = frozenset.intersection(*recent), frozenset().union(*recent)
        edit = None
        if self._template is not None:
            added = {pair for pair in always - self._known if self._flips[pair] < 2}
            removed = {pair for pair in self._template - ever if self._flips[pair] < 2}
            if not (added or removed):
                return None
            since = next(s for s in list(self._samples)[-self._age :] if added & s.pairs or removed - s.pairs)
            lines = difflib.unified_diff(self._shown, _lines(self._samples[-1].text, always), lineterm="", n=1)
            edit = Edit(since.time, tuple(line[:400] for line in list(lines)[2:42] if not line.startswith("@@")))
            self._flips.clear()
        self._template, self._known, self._age = always, set(ever), STREAK * (edit is None)
        self._shown = _lines(self._samples[-1].text, always)
        return edit if edit and edit.diff else None


def _lines(text: str, template: frozenset[tuple[str, str]]) -> list[str]:
    """The prompt sentence by sentence, with each variable stretch as one ellipsis."""
    fixed = {word for pair in template for word in pair}
    sentences = (part.split() for part in re.split(r"\n|(?<=[.!?]) ", text))
    lines = (" ".join(word if word in fixed else "…" for word in words) for words in sentences if words)
    shown = [re.sub(r"…(?: …)+", "…", line) for line in lines]
    return [line for line, before in zip(shown, ["", *shown], strict=False) if line != "…" or before != "…"]
