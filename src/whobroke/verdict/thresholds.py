"""Learns each workflow's thresholds, and tries them on the runs that they came from."""

from typing import Final

import numpy as np

from whobroke.engine.baselines import Plan, learn_baseline, schedule
from whobroke.engine.history import Histories, present_of, sample
from whobroke.engine.state import State
from whobroke.engine.workflow import Engine
from whobroke.model.clock import HOUR, next_hour
from whobroke.model.errors import InputError
from whobroke.model.settings import Settings
from whobroke.monitor.baseline import MIN_RUNS, VERSION
from whobroke.monitor.detectors.shift import ShiftDetector
from whobroke.monitor.health import baseline_warnings
from whobroke.monitor.summaries import Summaries
from whobroke.monitor.thresholds import Thresholds, describe
from whobroke.monitor.timeline import REFERENCE, Timeline
from whobroke.monitor.watch import Watch
from whobroke.verdict.check import refuse_ignored_settings

_TRIAL_RUNS: Final = 40_000


def learn_thresholds(histories: Histories, settings: Settings, until: int | None) -> tuple[Thresholds, list[str]]:
    """From the runs up to `until`, or else each workflow's first 14 days. Also names the workflows left out."""
    nows = present_of(histories.workflows, histories.clock)[1]
    engines = [Engine(history, settings, Plan(), now) for history, now in zip(histories.workflows, nows, strict=True)]
    refuse_ignored_settings(engines, settings)
    thresholds, left_out = Thresholds(VERSION, {}, {}), []
    for engine in sorted(engines, key=lambda engine: engine.workflow):
        low, stages = schedule(engine.history, engine.low, engine.now)
        high = min(engine.now, until or max(stages, default=0))
        if (baseline := learn_baseline(engine.history, low, high, settings, State())[0]) is None:
            left_out.append(engine.workflow)
            continue
        table = sample(engine.history, [low, high], _TRIAL_RUNS, baseline)
        origin = next_hour(int(table.end.min())) - HOUR
        timeline, earlier = Timeline(origin, (next_hour(baseline.end) - origin) // HOUR), np.full(len(table), REFERENCE)
        baseline.warnings = baseline_warnings(Watch(baseline, timeline, Summaries(), lambda: (table, earlier)))  # noqa: B023
        watch = Watch.of_table(table, baseline, timeline, (table.end - 1 - origin) // HOUR)
        detector = ShiftDetector(watch, settings.monitor.false_alarms_per_month)
        thresholds.workflows[engine.workflow], thresholds.model[engine.workflow] = describe(detector)
    if not thresholds.workflows:
        cause = f"no workflow has the {MIN_RUNS} runs that a baseline needs"
        remedy = "Give more runs, or a later --baseline-until. `whobroke doctor` counts them."
        raise InputError("baseline", cause, remedy)
    return thresholds, left_out
