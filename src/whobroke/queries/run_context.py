"""Finds the run to explain, with the turns before it and a sample of its workflow's other runs."""

import dataclasses
import heapq
from collections import OrderedDict, deque
from collections.abc import Collection
from itertools import islice
from typing import Final

from whobroke.debug.one_run.explanation import Surroundings, looks_healthy
from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.selection import Selection, has_id, no_such_run
from whobroke.live.selection import StoredSelection
from whobroke.model.clock import DAY
from whobroke.model.errors import InputError
from whobroke.model.path import path_of
from whobroke.model.run import Run
from whobroke.model.text import listing, short_id
from whobroke.store import runs

EARLIER_TURNS: Final = 20
_DAYS: Final = 14
_PEERS_A_DAY: Final = 40
_OPEN_CONVERSATIONS: Final = 2000


def surroundings(selection: Selection, wanted: str | None) -> Surroundings:
    """With no id, the selection must hold one run, or one conversation, whose last turn is then meant."""
    if isinstance(selection, StoredSelection) and wanted and not runs.backlog(selection.store):
        return from_index(selection, one_run(selection, wanted))
    start = wanted and (normal_id(wanted.strip()) or wanted)
    gathered, found, count = _Gathered(), list[Surroundings](), 0
    odd: deque[str] = deque(maxlen=3)
    for run, _ in selection.runs():
        count += 1
        goes_on = not start and found and run.conversation and run.conversation == found[0].path.run.conversation
        if (has_id(run, start) and len(found) < 3) if start else (count == 1 or goes_on):
            found = [*(() if goes_on else found), Surroundings(path_of(run), gathered.before(run))]
        elif not start:
            found = []
        if not start and not looks_healthy(run, selection.settings):
            odd.append(run.id[:12])
        gathered.add(run, found[0].path.run.start if start and found else None)
    if not (start or found):
        hint = f" These did not go well: {listing(list(odd))}." if odd else ""
        remedy = f"Give --id ID; `whobroke runs` lists them.{hint}"
        raise InputError(selection.place, f"holds {count:,} runs, and nothing says which is meant", remedy)
    run = _the_one([each.path.run for each in found], selection, wanted or "")
    return found[0]._replace(peers=gathered.peers(run))


def one_run(selection: Selection, wanted: str) -> Run:
    return _the_one(list(islice(dataclasses.replace(selection).with_id(wanted), 3)), selection, wanted)


def _the_one(found: list[Run], selection: Selection, wanted: str) -> Run:
    if not found:
        raise no_such_run(selection.place, wanted)
    if len(found) > 1:
        remedy = f"Give more of it: {listing([run.id for run in found])}."
        raise InputError(selection.place, f"several runs have an id that starts with {wanted!r:.60}", remedy)
    return found[0]


def runs_named(selection: Selection, ids: Collection[str]) -> list[Run]:
    if isinstance(selection, StoredSelection):
        return list(dataclasses.replace(selection, only=ids).source())
    return [run for run, _ in selection.runs() if run.id in ids]


def from_index(selection: StoredSelection, run: Run) -> Surroundings:
    store = selection.store
    turns = runs.turns_before(store, run.conversation, run.start, EARLIER_TURNS) if run.conversation else []
    peers = runs.sample(store, run.workflow_key, run.start - _DAYS * DAY, run.end + DAY, 10 * _PEERS_A_DAY)
    return Surroundings(path_of(run), runs_named(selection, turns), runs_named(selection, peers))


class _Gathered:
    """Runs come once and in order, before it is known which of them will be wanted."""

    def __init__(self) -> None:
        self._days: dict[int, dict[str, list[tuple[str, int, Run]]]] = {}
        self._conversations: OrderedDict[str, deque[Run]] = OrderedDict()

    def add(self, run: Run, wanted_at: int | None) -> None:
        day = run.start // DAY
        if run.status == "ok" and (wanted_at is None or run.start <= wanted_at + DAY):
            kept = self._days.setdefault(day, {}).setdefault(run.workflow_key, [])
            (heapq.heappush if len(kept) < _PEERS_A_DAY else heapq.heappushpop)(kept, (short_id(run.id), id(run), run))
        if wanted_at is None:
            for old in [each for each in self._days if each < day - _DAYS]:
                del self._days[old]
            if run.conversation:
                self._conversations.setdefault(run.conversation, deque(maxlen=EARLIER_TURNS)).append(run)
                self._conversations.move_to_end(run.conversation)
                if len(self._conversations) > _OPEN_CONVERSATIONS:
                    self._conversations.popitem(last=False)

    def before(self, run: Run) -> list[Run]:
        return list(self._conversations.get(run.conversation or "", ()))

    def peers(self, run: Run) -> list[Run]:
        kept = (each[2] for day in self._days.values() for each in day.get(run.workflow_key, ()))
        return sorted(kept, key=lambda each: each.start)
