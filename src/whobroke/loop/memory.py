"""What a replay of one workflow can take over from the last: its baselines, and its state as of earlier hours.

Nothing is trusted for being recent. Each part goes with a digest of all that it was worked out from, and late data,
a decision or another setting sends the replay back to the last hour that they leave as it was.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Final, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from whobroke.loop.state import Effect, State
from whobroke.measure.table import Mask, Table
from whobroke.model.change import Change, Decisions
from whobroke.model.clock import DAY, HOUR, LATEST, from_datetime
from whobroke.model.packing import pack
from whobroke.model.settings import Settings
from whobroke.monitor.baseline import Baseline

_Words = NDArray[np.uint64]
_LOOK_AHEAD: Final = 2 * DAY
"""A change or a decision can bear on ticks this long before it."""
_LATEST_HOURS: Final = 6


class Checkpoint(NamedTuple):
    basis: int
    state: State
    effects: tuple[Effect, ...]


@dataclass
class Memory:
    context: int = 0
    first: int = 0
    hours: dict[int, int] = field(default_factory=dict)
    """A digest of what became known in each."""
    baselines: dict[int, bytes] = field(default_factory=dict)
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)


class Recall:
    """One replay's use of a memory. `kept` is the memory for the next."""

    def __init__(self, old: Memory, trimmed: bool) -> None:
        """`trimmed` says that retention takes the oldest runs, which is no reason to judge the later hours again."""
        self._old, self.trimmed, self.kept = old, trimmed, Memory()
        self._basis = 0
        self._runs: _Words = np.empty(0, np.uint64)

    def begin(
        self, table: Table, usable: Mask, settings: Settings, changes: Sequence[Change], decisions: Decisions
    ) -> None:
        old, new = self._old, self.kept
        new.context = _digest(repr(settings), sorted(table.columns), sorted(table.labels))
        new.first = int(table.end[usable].min(initial=LATEST))
        self._runs, new.hours = _digests(table, usable)
        timed: list[tuple[int, object]] = [(each.time, each) for each in changes]
        for decided in (decisions.accepted, decisions.fix, decisions.rollback):
            timed += [(from_datetime(each.at), each) for each in decided]
        for time, each in timed:
            hour = (time - _LOOK_AHEAD) // HOUR
            new.hours[hour] = _digest(new.hours.get(hour, 0), each)
        if old.context != new.context:
            return
        floor = new.first // HOUR + 1 if self.trimmed else -LATEST
        changed = (hour for hour, _ in old.hours.items() ^ new.hours.items() if hour > floor)
        until = min(changed, default=LATEST) * HOUR
        for time, (basis, state, effects) in old.checkpoints.items():
            if old.first == new.first and time <= until:
                new.checkpoints[time] = Checkpoint(basis, state, effects)
            elif new.first < time <= until and min(_beginnings(state), default=LATEST) > new.first + DAY:
                new.checkpoints[time] = Checkpoint(basis, state, tuple(e for e in effects if e.time > new.first))

    def baseline(self, chosen: Mask, learn: Callable[[], Baseline]) -> Baseline:
        key = _digest(self.kept.context, int(self._runs[chosen].sum()))
        self.kept.baselines[key] = packed = self._old.baselines.get(key) or pack(learn())
        return msgspec.msgpack.decode(packed, type=Baseline)

    def hold_against(self, baseline: Baseline, reference: Mask, origin: int) -> None:
        rest = () if self.trimmed else (int(self._runs[reference].sum()), origin)
        self._basis = _digest(self._basis, baseline, *rest)

    def latest(self, first: int, last: int) -> tuple[int, Checkpoint] | None:
        fitting = (
            time for time, each in self.kept.checkpoints.items() if first <= time <= last and each.basis == self._basis
        )
        return (time, self.kept.checkpoints[time]) if (time := max(fitting, default=0)) else None

    def note(self, now: int, last: int, state: State, effects: list[Effect]) -> None:
        """One a day is kept, and the last few of a stretch, since the newest hours are the likeliest to change."""
        if not now % DAY or last - now < _LATEST_HOURS * HOUR:
            self.kept.checkpoints[now] = Checkpoint(self._basis, state, tuple(effects))

    def tidy(self, first: int, last: int) -> None:
        for time in [
            time for time in self.kept.checkpoints if first <= time <= last - _LATEST_HOURS * HOUR and time % DAY
        ]:
            del self.kept.checkpoints[time]


def _beginnings(state: State) -> Iterator[int]:
    for breach in (*state.waiting, *(breach for incident in state.incidents for breach in incident.breaches)):
        yield breach.diagnosis.earliest
    yield from (each.start for each in state.references.values() if each.end)


def _digest(*parts: object) -> int:
    return int.from_bytes(blake2b(pack(parts), digest_size=8).digest())


def _mixed(words: _Words) -> _Words:
    words = (words ^ (words >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return words ^ (words >> np.uint64(29))


def _digests(table: Table, usable: Mask) -> tuple[_Words, dict[int, int]]:
    """Of each run with all its scores, and of each hour. A score counts in the hour in which it became known."""
    own = _mixed(_mixed(table.start.view(np.uint64)) + table.end.view(np.uint64)) + table.turn.view(np.uint64)
    own += _mixed(np.array([_digest(path) for path in table.paths], np.uint64))[table.path]
    for name, (values, codes) in table.labels.items():
        own += np.array([*(_digest(name, value) for value in values), 0], np.uint64)[codes]
    scores = []
    for metric, (rows, found, known) in table.columns.items():
        words = _mixed(found.view(np.uint64) + np.uint64(_digest(metric)))
        if known is None:
            own[rows] += words
        else:
            scores.append((rows, _mixed(words + table.start[rows].view(np.uint64)), np.maximum(known, table.end[rows])))
    runs = _mixed(own)
    times, all_words = [table.end[usable]], [runs[usable]]
    for rows, words, known in scores:
        runs[rows] += words
        times.append(known[usable[rows]])
        all_words.append(words[usable[rows]])
    hours, places = np.unique((np.concatenate(times) - 1) // HOUR, return_inverse=True)
    np.add.at(sums := np.zeros(len(hours), np.uint64), places, np.concatenate(all_words))
    return runs, dict(zip(hours.tolist(), sums.tolist(), strict=True))
