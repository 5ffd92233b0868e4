"""A simulated fault, diagnosed by the ordinary loop, and how its history goes on after each kind of fix."""

import dataclasses
import pickle
import random
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice, takewhile
from pathlib import Path

import zstandard

from benchmarks.simulation.systems import BASELINE_DAYS, Deploy, Fault, add_faults, draw_system
from benchmarks.simulation.traffic import START, play
from benchmarks.simulation.trials import FAULTY_DAYS, SETTINGS, engine_for, table_of
from whobroke.debug.confidence import GATE
from whobroke.debug.incident import Incident
from whobroke.engine.state import State
from whobroke.engine.tick import tick
from whobroke.measure.record import record_of
from whobroke.measure.table import Table
from whobroke.model.clock import DAY, HOUR

KINDS = ("real", "useless", "half", "harmful")
_LONGEST = 380


class Story:
    """The fix comes 2 to 24 hours after the gate would first have let it through."""

    def __init__(self, seed: int, cache: Path | None) -> None:
        self.seed, self._cache = seed, cache
        self.system = system = draw_system(seed, BASELINE_DAYS + FAULTY_DAYS)
        add_faults(system)
        later = draw_system(seed, _LONGEST)
        system.deploys += [each for each in later.deploys if each.day > system.days]
        system.hiccups += [each for each in later.hiccups if each[0] > system.days]

    def _kept(self, name: str, make):
        path = self._cache and self._cache / f"{self.seed}-{name}.zst"
        if path and path.exists():
            return pickle.loads(zstandard.decompress(path.read_bytes()))
        made = make()
        if path:
            path.write_bytes(zstandard.compress(pickle.dumps(made), 1))
        return made

    @cached_property
    def _records(self) -> list:
        return [record_of(run, SETTINGS) for run in play(self.system)]

    @cached_property
    def diagnosed(self) -> tuple[str, str, int, int] | None:
        """The incident's id, its culprit, its onset and the time of the fix. None if the gate never opens."""
        return self._kept("diagnosed", self._diagnose)

    def _diagnose(self) -> tuple[str, str, int, int] | None:
        table, delay = table_of(self._records), int(random.Random(f"fix/{self.seed}").uniform(2, 24) * HOUR)
        (engine := engine_for(table)).run()
        state = State()
        for now in range(engine.progress.origin + HOUR, engine.now - DAY, HOUR):
            state = tick(state, engine.data, now)[0]
            for incident in filter(lambda each, now=now: self._is_named(each, now), state.open):
                return incident.id, incident.culprit.name, incident.timed.onset, now + delay
        return None

    def _is_named(self, incident: Incident, now: int) -> bool:
        true = any(f.component == incident.culprit.name and START + f.onset * DAY < now for f in self.system.faults)
        return true and incident.confidence >= GATE and not incident.excuse

    def table(self, kind: str, runs: int) -> Table:
        def make() -> Table:
            earlier = takewhile(lambda record: record.run.start < self.diagnosed[3], self._records)
            return table_of(chain(earlier, self._after(kind, runs)))

        return self._kept(f"{kind}-{runs}", make)

    def _after(self, kind: str, runs: int) -> Iterator:
        """A half fix halves the fault. A harmful one removes it, and makes the component fail or crawl instead."""
        _, culprit, _, at = self.diagnosed
        day, system = (at - START) / DAY, dataclasses.replace(self.system, days=_LONGEST)
        (fault,) = (each for each in system.faults if each.component == culprit)
        is_agent = culprit.startswith("agent")
        harms = ("crashes", "verbose") if is_agent else ("fails", "slow")
        left = {
            "real": [],
            "useless": [fault],
            "half": [dataclasses.replace(fault, strength=fault.strength / 2)],
            "harmful": [Fault(harms[fault.kind == harms[0]], culprit, day, 0.7)],
        }
        system.faults = [each for each in system.faults if each is not fault] + left[kind]
        system.deploys = sorted([*system.deploys, *[Deploy(day, culprit)] * is_agent], key=lambda each: each.day)
        return (record_of(run, SETTINGS) for run in islice(play(system, day), runs))
