"""Keeps a store's measured runs in step with its telemetry."""

import hashlib
import time
from collections.abc import Iterator
from typing import Final

import msgspec

from whobroke.batch.workers import connected
from whobroke.ingest.files import Progress
from whobroke.live import on_cluster
from whobroke.live.run_measuring import measure_runs
from whobroke.measure.method import method_of
from whobroke.measure.readings import Reader
from whobroke.model.clock import DAY, LATEST, MINUTE
from whobroke.model.packing import pack
from whobroke.model.settings import Settings
from whobroke.signals.own import definitions
from whobroke.store import bucket_index, runs, traces
from whobroke.store.database import Store

AT_A_TIME: Final = 256
_ON_A_CLUSTER: Final = 50_000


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
        found = traces.due(self._store, due, _ON_A_CLUSTER if self._settings.cluster else AT_A_TIME)
        left = set(found)
        for measured, failed in self._measured(found, now):
            runs.save(self._store, measured)
            left.difference_update(trace for each in measured for trace in each.traces)
            if failed:
                with self._store.writing():
                    self._store.count("unreadable", failed)
        if left:
            runs.pass_over(self._store, list(left))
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

    def _measured(self, due: list[traces.Trace], now: int) -> Iterator[tuple[list[runs.Measured], int]]:
        """Each batch is to be saved before the next is taken."""
        store, settings = self._store, self._settings
        remote = bucket_index.in_a_bucket(store, due) if settings.cluster and due else []
        skipped = set(remote)
        for groups in traces.groups(store, (trace for trace in due if trace not in skipped)):
            yield (batch := measure_runs(groups, settings, self._reader, now))
            traces.link_twins(store, [(each.traces[0], each.end) for each in batch[0] if each.row])
        if remote and settings.cluster:
            with connected(settings.cluster, settings) as workers:
                yield from on_cluster.measured(workers, store, remote, settings, now)
