"""One trial: a simulated history through the ordinary loop, and through the two-sigma rule."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.simulation.systems import BASELINE_DAYS, System, add_faults, draw_system
from benchmarks.simulation.traffic import PRICES, START, play
from whobroke.engine.baselines import Plan
from whobroke.engine.history import TableHistory
from whobroke.engine.workflow import Engine
from whobroke.measure.batch import SheetWriter
from whobroke.measure.joining import TableBuilder
from whobroke.measure.record import Record, record_of
from whobroke.measure.table import Table
from whobroke.model.clock import DAY, HOUR, next_hour
from whobroke.model.settings import Settings
from whobroke.monitor.series import series_in

SETTINGS = Settings(prices=PRICES)
HEALTHY_DAYS = 90
FAULTY_DAYS = 13
BUSY_DAYS = 4


@dataclass
class Verdict:
    share: float
    """The top suspect's share of the blame, before calibration."""
    true: bool
    when: str
    """ "opened" for the verdict that would have paged someone, "final" for the one at the history's end."""


@dataclass
class Trial:
    system: System
    false_incidents: int = 0
    verdicts: list[Verdict] = field(default_factory=list)
    delays: list[float | None] = field(default_factory=list)
    """For each fault: hours until an incident whose final verdict names it, or None."""
    sigma_alarms: int = 0
    sigma_true: bool | None = None


def history(seed: int, faulty: bool, cache: Path | None, runs_per_day: float | None = None) -> tuple[System, Table]:
    stored = cache and cache / f"{seed}-{faulty}-{runs_per_day}.pickle"
    if stored and stored.exists():
        return pickle.loads(stored.read_bytes())
    watched = BUSY_DAYS if runs_per_day else FAULTY_DAYS if faulty else HEALTHY_DAYS
    system = draw_system(seed, BASELINE_DAYS + watched, runs_per_day)
    if faulty:
        add_faults(system)
    made = system, table_of(record_of(run, SETTINGS) for run in play(system))
    if stored:
        stored.write_bytes(pickle.dumps(made))
    return made


def table_of(records: Iterable[Record], references: Iterable[Record] = ()) -> Table:
    writer, builder = SheetWriter("simulated", SETTINGS), TableBuilder("simulated")
    for reference, part in ((True, references), (False, records)):
        for record in part:
            writer.add(record, reference)
    builder.add(writer.finish())
    return builder.build()


def engine_for(table: Table, **plan) -> Engine:
    chosen = Plan(**plan) if plan.get("comparing") else Plan(START + BASELINE_DAYS * DAY, **plan)
    return Engine(TableHistory(table), SETTINGS, chosen, next_hour(int(table.end[~table.reference].max())))


def run_trial(seed: int, faulty: bool, cache: Path | None, runs_per_day: float | None = None) -> Trial:
    return trial_of(*history(seed, faulty, cache, runs_per_day))


def trial_of(system: System, table: Table) -> Trial:
    engine, trial = engine_for(table), Trial(system)
    engine.run()
    incidents = [*engine.forgotten, *engine.state.incidents]
    onsets = {fault.component: START + int(fault.onset * DAY) for fault in system.faults}

    def true(name: str, time: int) -> bool:
        # These systems' traffic does shift, and saying so blames no component.
        shifted = any(START + day * DAY <= time for shift, day in system.shifts.items() if shift != "volume")
        return bool(time >= onsets.get(name, np.inf)) or (name == "traffic" and shifted)

    notices = {incident.id for incident in incidents if incident.excuse}
    for effect in engine.progress.effects:
        if effect.kind == "opened" and effect.suspect and effect.incident not in notices:
            trial.verdicts.append(
                Verdict(effect.suspect.share, true(effect.suspect.component.name, effect.time), "opened")
            )
    for incident in (each for each in incidents if each.id not in notices):
        trial.verdicts.append(
            Verdict(incident.suspects[0].share, true(incident.culprit.name, table.end.max()), "final")
        )
        trial.false_incidents += not system.faults
    for name, onset in onsets.items():
        times = [each.detected for each in incidents if each.culprit.name == name and each.detected >= onset]
        trial.delays.append((min(times) - onset) / HOUR if times else None)
    _two_sigma(trial, engine, table, onsets)
    return trial


def _two_sigma(trial: Trial, engine: Engine, table: Table, onsets: dict[str, int]) -> None:
    """A day's mean past the baseline days' mean plus two sigma, on any metric. It blames the worst one's owner."""
    assert engine.data
    day, days = (table.start - START) // DAY, int(trial.system.days)
    worst = [(2.0, None)] * days
    for metric, series in series_in(table, engine.baseline, engine.data.watch.timeline, day).items():
        counts = np.bincount(day[series.rows], minlength=days)[:days]
        means = np.bincount(day[series.rows], series.values, days)[:days] / np.maximum(counts, 1)
        usual = means[:BASELINE_DAYS][counts[:BASELINE_DAYS] > 0]
        if series.norm.worse and len(usual) > 1:
            sigmas = series.norm.worse * (means - usual.mean()) / max(usual.std(ddof=1), 1e-3) * (counts >= 10)
            worst = [(each, metric) if each > held[0] else held for each, held in zip(sigmas, worst, strict=True)]
    alarms = [metric for _, metric in worst[BASELINE_DAYS:]]
    trial.sigma_alarms = sum(bool(today and not before) for today, before in zip(alarms, [None, *alarms], strict=False))
    if onsets:
        first = (min(onsets.values()) - START) // DAY + 1 - BASELINE_DAYS
        blamed = next(filter(None, alarms[first:]), None)
        trial.sigma_true = blamed and blamed.owner in onsets


def compare_batches(seed: int, faulty: bool) -> tuple[System, list[str]]:
    """200 runs against 200 from a week later, with intended changes in between. Returns the culprits named."""
    system = draw_system(seed, 60)
    system.shifts = {}
    if faulty:
        add_faults(system, 8, large=True)
    before, after = ([record_of(run, SETTINGS) for run in islice(play(system, day), 200)] for day in (1.0, 12.0))
    table = table_of(after, before)
    (engine := engine_for(table, comparing=True)).run()
    return system, [incident.culprit.name for incident in engine.state.incidents if not incident.excuse]
