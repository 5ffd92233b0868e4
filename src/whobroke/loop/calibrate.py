"""`baseline`: learns each workflow's thresholds, and tries them on the runs that they came from."""

import numpy as np

from whobroke.loop.check import all_metrics, refuse_ignored_labels
from whobroke.loop.histories import Histories
from whobroke.loop.replay import Replay
from whobroke.model.clock import HOUR, next_hour
from whobroke.model.errors import InputError
from whobroke.model.settings import Settings
from whobroke.monitor.baseline import FULL_DAYS, MIN_RUNS
from whobroke.monitor.health import baseline_warnings
from whobroke.monitor.rules import refuse_unmatched
from whobroke.monitor.scan import Scanner
from whobroke.monitor.series import IGNORED, REFERENCE, Clock, Watch
from whobroke.monitor.thresholds import Thresholds, describe


def learn_thresholds(histories: Histories, settings: Settings, until: int | None) -> tuple[Thresholds, list[str]]:
    """From the runs up to `until`, or else each workflow's first 14 days. Also names the workflows left out."""
    refuse_unmatched(list(settings.thresholds), all_metrics(histories), "[thresholds] in the settings")
    refuse_ignored_labels(histories, settings)
    thresholds, left_out = Thresholds(1, {}, {}), []
    for history in sorted(histories.workflows, key=lambda history: history.table.workflow):
        table = history.table
        replay = Replay(table, settings, histories.now_for(history))
        first = next_hour(int(table.end[replay.steady].min(initial=replay.now)))
        chosen = replay.steady & (table.end <= (until or replay.after_days(FULL_DAYS)))
        if (baseline := replay.learn(chosen)) is None:
            left_out.append(table.workflow)
            continue
        clock = Clock(first - HOUR, (next_hour(baseline.end) - first) // HOUR + 1)
        baseline.warnings = baseline_warnings(Watch(table, baseline, clock, np.where(chosen, REFERENCE, IGNORED)))
        watch = Watch(table, baseline, clock, np.where(chosen, (table.end - 1 - clock.origin) // HOUR, IGNORED))
        scanner = Scanner(watch, settings.monitor.false_alarms_per_month)
        thresholds.workflows[table.workflow], thresholds.model[table.workflow] = describe(scanner)
    if not thresholds.workflows:
        cause = f"no workflow has the {MIN_RUNS} runs that a baseline needs"
        raise InputError(
            "baseline", cause, "Give more runs, or a later --baseline-until. `whobroke doctor` counts them."
        )
    return thresholds, left_out
