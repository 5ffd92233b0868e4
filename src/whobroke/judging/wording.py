"""Sees when an agent's wording changes, as it does when its model is swapped behind an unchanged name."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np
from cachetools import LRUCache

from whobroke.judging.doubts import RECENT
from whobroke.judging.questions import Subject, clipped
from whobroke.judging.verdicts import Runs
from whobroke.model.clock import DAY, HOUR
from whobroke.text.words import words

_EVERY: Final = 3 * HOUR
_FEWEST: Final = 15
_MOST_MARKS: Final = 1500
_SURE: Final = 5.0
_PUNCTUATION: Final = re.compile(r"[^\w ]{1,4}")


class _Marks(NamedTuple):
    end: int
    asked: frozenset[str]
    own: frozenset[str]
    """The output's punctuation, its first word, and those of its words that the input lacks."""


class Wording:
    def __init__(self, runs: Runs) -> None:
        self._runs, self._looked = runs, dict[tuple[str, str], int]()
        self._marks = LRUCache[tuple[str, str], _Marks | None](5000)

    def changed_at(self, workflow: str, agent: str, since: int, now: int) -> int | None:
        """The clearest change after `since`, if the outputs changed then and the inputs do not account for it."""
        if now - self._looked.get((workflow, agent), 0) < _EVERY:
            return None
        self._looked[workflow, agent], low = now, max(since + HOUR, now - RECENT)
        ids = self._runs.draw(workflow, agent, low, now - DAY, 300)
        ids += self._runs.draw(workflow, agent, max(low, now - DAY), now, 100)
        unread = [name for name in ids if (agent, name) not in self._marks]
        for at in range(0, len(unread), 50):
            for run, _ in self._runs.load(unread[at : at + 50]):
                self._marks[agent, run.id] = _marks_of(Subject(run, agent))
        found = sorted(filter(None, (self._marks.get((agent, name)) for name in ids)), key=lambda each: each.end)
        if len(found) < 2 * _FEWEST:
            return None
        own, asked = _steps([each.own for each in found]), _steps([each.asked for each in found])
        at = int(own.argmax())
        return (found[at].end + found[at + 1].end) // 2 if own[at] > max(_SURE, 1.3 * asked[at]) else None


def _marks_of(subject: Subject) -> _Marks | None:
    work = subject.turn if subject.agent else subject.run
    if work is None or not (said := clipped(work.output)):
        return None
    asked, used = frozenset(words(clipped(work.input) or "")), words(said)
    own = {word for word in used if word not in asked and not word[0].isdigit()}
    return _Marks(work.end, asked, frozenset([*own, *_PUNCTUATION.findall(said), *(f"^{each}" for each in used[:1])]))


def _steps(rows: Sequence[frozenset[str]]) -> np.ndarray:
    """For a step after each row: how surely the few marks that differ most on its two sides do so, as a z."""
    counts, size = Counter(mark for row in rows for mark in row), len(rows)
    marks = [mark for mark, count in counts.most_common(_MOST_MARKS) if _FEWEST <= count <= size - _FEWEST]
    if not marks:
        return np.zeros(size - 1)
    held = np.array([[mark in row for mark in marks] for row in rows], np.float64)
    left, share = np.arange(1, size)[:, None], held.mean(axis=0)
    z = np.abs(held.cumsum(axis=0)[:-1] - left * share) / np.sqrt(share * (1 - share) * left * (size - left) / size)
    best: np.ndarray = np.sqrt((np.sort(z, axis=1)[:, -5:] ** 2).mean(axis=1))
    best[: _FEWEST - 1] = best[-_FEWEST + 1 :] = 0
    return best
