"""Keeps a store's measured runs in step with its telemetry."""

import hashlib
import logging
import time
from collections.abc import Callable
from typing import Final, TypeVar

import msgspec

from whobroke.ingest.assemble import assemble
from whobroke.ingest.files import Progress
from whobroke.measure.method import method_of
from whobroke.measure.readings import Reader
from whobroke.measure.record import Record, RuleReading, RunBrief, record_of
from whobroke.model.ahead import in_bursts
from whobroke.model.clock import DAY, LATEST, MINUTE
from whobroke.model.packing import pack
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.signals.own import definitions
from whobroke.store import runs, traces
from whobroke.store.database import Store

T = TypeVar("T")
R = TypeVar("R")
AT_A_TIME: Final = 256
_log: Final = logging.getLogger("whobroke")


def look_back(settings: Settings) -> int:
    """How far back the rules read."""
    return max([DAY, *(rule.window_minutes * MINUTE for rule in settings.rules.values() if not rule.gauge)])


def measure_all(store: Store, settings: Settings, progress: Progress = lambda *_: None) -> None:
    """Unless a service has the store, and will do so."""
    with store.in_charge() as in_charge:
        if in_charge:
            measurer = Measurer(store, settings)
            measurer.adopt(time.time_ns())
            measurer.finish(time.time_ns(), progress)


class Measurer:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._method = method_of(settings)
        self._own = dict(definitions(settings))  # This declares the user's signals, which the rules may read.
        self._store, self._settings, self._reader = store, settings, Reader(settings.rules)
        self._rules = hashlib.sha256(pack((settings.rules, self._reader.schemas))).hexdigest()

    @property
    def fits(self) -> bool:
        """Whether the store's runs were measured as these settings would measure them."""
        same = (self._store.fact("method"), self._store.fact("rules")) == (self._method, self._rules)
        return same and not self._outdated()

    def _outdated(self) -> list[str]:
        """The user's signals that are new, edited or gone."""
        kept = msgspec.msgpack.decode(self._store.fact("own_signals") or pack({}))
        return sorted({name for name, _ in kept.items() ^ self._own.items()})

    def adopt(self, now: int, *, anew: bool = False) -> None:
        """Mark whatever these settings outdate. Only the process in charge of the store may do so."""
        store = self._store
        if anew or not self.fits:
            with store.writing():
                if anew or store.fact("method") != self._method:
                    runs.discard_all(store)
                    store.note("method", self._method)
                elif outdated := self._outdated():  # The other signals go on being monitored meanwhile.
                    runs.mark_stale(store, 0)
                    store.note("recomputing", pack(sorted({*outdated, *runs.recomputing(store)})))
                store.note("own_signals", pack(self._own))
                if store.fact("rules") != self._rules:
                    runs.mark_stale(store, now - look_back(self._settings))
                    store.note("rules", self._rules)
                    store.note("rules_since", now)

    def step(self, now: int, due: int) -> int:
        """Measure some of the traces that are due by then, and return how many."""
        found = traces.due(self._store, due, AT_A_TIME)
        for groups in traces.groups(self._store, found):
            assembled = in_bursts((group, self._guarded(group, self._assembled, group)) for group in groups)
            read = in_bursts(
                (group, self._guarded(group, self._read, run) if run else None) for group, run in assembled
            )
            batch = [(_measured(group, found, now), found) for group, found in read]
            runs.save(self._store, [each for each, _ in batch])
            traces.link_twins(self._store, [(each.traces[0], found[0].run.end) for each, found in batch if found])
        if self._store.fact("recomputing") and not runs.backlog(self._store, runs.STALE):
            with self._store.writing():
                self._store.note("recomputing", None)
                runs.note_rewritten(self._store)
        return len(found)

    def finish(self, now: int, progress: Progress = lambda *_: None) -> None:
        """Everything that has come so far, without waiting for runs to settle."""
        done, total = 0, runs.backlog(self._store)
        while done < 3 * total and (count := self.step(now, LATEST)):  # Senders may be adding more all the while.
            progress("Measuring", done := done + count, total)

    def _assembled(self, group: traces.Group) -> Run | None:
        return assemble(group.items, self._settings) if group.traces[0].spans else None

    def _read(self, run: Run) -> tuple[Record, dict[str, RuleReading]]:
        record = record_of(run, self._settings)
        return record, self._reader.read(run, record.values)

    def _guarded(self, group: traces.Group, work: Callable[[T], R], given: T) -> R | None:
        """One run must never hold up all those behind it."""
        try:
            return work(given)
        except Exception as error:
            _log.error("cannot measure the trace %s (%s); its spans are kept", group.traces[0].id, type(error).__name__)
            with self._store.writing():
                self._store.count("unreadable")
            return None


def _measured(group: traces.Group, found: tuple[Record, dict[str, RuleReading]] | None, now: int) -> runs.Measured:
    if found is None:
        return runs.Measured(group.traces, [])
    record, readings = found
    run, whole = record.run, any(trace.rooted for trace in group.traces)
    brief = RunBrief(run.id, run.workflow_key, run.end, whole, readings)
    return runs.measured(group, record, brief, now)
