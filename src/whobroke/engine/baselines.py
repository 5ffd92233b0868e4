"""Decides which runs a workflow's baseline is learnt from, and when."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from whobroke.engine.harmless import PAUSED
from whobroke.engine.history import History, sample
from whobroke.engine.state import Effect, State
from whobroke.model.change import Decisions, JudgedShift
from whobroke.model.clock import DAY, LATEST, from_datetime, last_whole_hour, next_hour
from whobroke.model.settings import Settings
from whobroke.monitor.baseline import MIN_RUNS, MIN_VALUES, STAGES, VERSION, Baseline, Covariates, Order, Rename
from whobroke.monitor.learn import learn, learn_more
from whobroke.monitor.models import marker_of
from whobroke.monitor.newcomers import Learning, with_newcomers
from whobroke.monitor.renames import former_name
from whobroke.monitor.threshold_methods import apply_rules
from whobroke.signals.learner import UNLEARNT
from whobroke.signals.metric import Metric

MAX_DAYS: Final = 400
"""Of one history. Earlier runs, which are usually ones with a broken clock, are left out and reported."""
_MOST_RUNS: Final = 40_000
"""To learn from. More would only sharpen what day-to-day noise blurs anyway."""
_RENAMED_WITHIN: Final = 7 * DAY
"""A new name may run beside the old one for this long."""
_LONG_PAUSE: Final = 4 * DAY
_LONGEST_LEARNING: Final = 90 * DAY
"""For a metric that is seen so seldom that it takes this long to gather its values."""


@dataclass
class Plan:
    """Which baseline to use: the first of these that is given, or else each workflow's first 14 days."""

    until: int | None = None
    comparing: bool = False
    committed: Mapping[str, Baseline] = field(default_factory=dict)
    decisions: Decisions = field(default_factory=Decisions)
    clock: int = LATEST
    """The real time, if more runs may be on their way."""
    strict: bool = True
    """Whether settings about unknown metrics are an error. In a young store those may be yet to come."""
    to_the_present: bool = False
    """Whether the runs are meant to go on until now, so that their end may be silence."""

    @property
    def last_tick(self) -> int:
        """Hours after this one are still going on."""
        return last_whole_hour(self.clock)


def schedule(history: History, low: int, high: int) -> tuple[int, list[int]]:
    """When the default baseline begins, and the hours at which it is learnt. Those are none with too few runs.

    Stray early runs do not begin it, and a pause that is longer than a weekend does not count towards its days.
    """
    ends = history.times(low, high)
    in_a_day = np.searchsorted(ends, ends + DAY) - np.arange(len(ends))
    ends = ends[int((in_a_day >= min(10, np.median(in_a_day) / 10)).argmax()) :] if len(ends) else ends
    if len(ends) < MIN_RUNS:
        return low, []
    stages = set()
    for days in STAGES:
        stop = next_hour(int(ends[0])) + days * DAY
        for at in np.flatnonzero(np.diff(ends) > _LONG_PAUSE):
            stop += next_hour(int(ends[at + 1] - ends[at])) if ends[at] < stop else 0
        stages.add(max(stop, next_hour(int(ends[MIN_RUNS - 1]))))
    return int(ends[0]) - 1, sorted(stages)


def learn_baseline(
    history: History, low: int, high: int, settings: Settings, state: State, *, in_time_order: bool = True
) -> tuple[Baseline | None, dict[Metric, Learning], int]:
    """Also the metrics that had too few values, and how many runs there were. An incident's time is left out."""
    table = sample(history, [low, high], _MOST_RUNS, None)
    chosen = np.ones(len(table), np.bool_)
    for each in state.incidents:
        after = table.end > (each.timed.latest if each.accepted else each.closed or LATEST)
        outside = after if each.accepted else after | (table.end < each.timed.earliest)
        # A fault that has been there from the start must not keep the rest from ever being learnt.
        chosen &= outside | (each.closed is None and np.count_nonzero(outside) < MIN_RUNS)
    runs = round(history.count(low, high) * chosen.sum() / max(1, len(table)))
    if runs < MIN_RUNS:
        return None, {}, runs
    table = table if chosen.all() else table.take(np.flatnonzero(chosen))
    baseline, learning = learn(table, runs, settings, in_time_order=in_time_order), dict[Metric, Learning]()
    apply_rules(baseline, baseline.norms, table, settings)
    with_newcomers(baseline, learning, table, np.ones(len(table), np.bool_))
    return baseline, learning, runs


def learn_due(
    history: History,
    baseline: Baseline,
    learning: dict[Metric, Learning],
    state: State,
    settings: Settings,
    now: int,
    doubtful: Callable[[], set[Metric]],
) -> Baseline:
    """The same baseline, unless it is time for some metrics to get their own, each from its own first days."""
    norms, suspected = {norm.metric: norm for norm in baseline.norms}, _under_suspicion(state)
    for metric, each in learning.items():
        if metric.signal == UNLEARNT and metric.component in suspected:  # The wording of a fault is not to be learnt.
            each.first, each.learnt = now, 0
    due = {
        metric: max(each.first, now - _LONGEST_LEARNING)
        for metric, each in learning.items()
        if each.is_due(now, norms.get(metric)) and not {metric, metric.tail, metric.component} & suspected
    }
    for metric in doubtful() & due.keys() if due else ():
        if not norms[metric].assumed:  # Its provisional norm is kept until it is clear whether it has got worse.
            del due[metric]
    if not due:
        return baseline
    table = sample(history, [min(due.values()) - 1, now], _MOST_RUNS // 2, baseline)
    baseline, fresh = learn_more(baseline, table, due, settings, now)
    apply_rules(baseline, fresh, table, settings)
    for metric in due:
        learning[metric].learnt = now
        if now >= learning[metric].first + STAGES[-1] * DAY:
            del learning[metric]  # If it had too few values after all, it begins again when it is next seen.
    return baseline


def relearn(effects: Iterable[Effect], baseline: Baseline, learning: dict[Metric, Learning]) -> None:
    """What new wording has outdated is learnt again from when that began, as if the component were new."""
    for effect in effects:
        marker = marker_of(effect.metric, baseline) if effect.kind == "wording" and effect.metric else None
        if marker and (marker not in learning or learning[marker].learnt):
            learning[marker] = Learning(effect.time, MIN_VALUES)


def resumed(state: State, baseline: Baseline, learning: dict[Metric, Learning]) -> State:
    """Without the pauses of the metrics that have been learnt again."""
    paused = {metric: marker_of(metric, baseline) for metric, each in state.references.items() if each == PAUSED}
    done = {
        metric for metric, marker in paused.items() if not marker or marker not in learning or learning[marker].learnt
    }
    return (
        state._replace(references={m: each for m, each in state.references.items() if m not in done}) if done else state
    )


def learn_before(history: History, baseline: Baseline, shift: JudgedShift, settings: Settings) -> Baseline:
    """A metric that a judge found to be worse needs a norm from before that. Often only those runs were judged."""
    metric, start, since = Metric(*shift.metric), from_datetime(shift.start), from_datetime(shift.since)
    if since < baseline.end or any(n.metric == metric and not n.assumed and n.since <= since for n in baseline.norms):
        return baseline
    table = sample(history, [start, since], _MOST_RUNS // 2, baseline)
    learnt, fresh = learn_more(baseline, table, {metric: start}, settings, since)
    apply_rules(learnt, fresh, table, settings)
    return learnt if fresh else baseline


def renames_among(
    history: History, baseline: Baseline, learning: dict[Metric, Learning], now: int
) -> Iterator[tuple[Rename, int]]:
    """The agents that are being learnt and turn out to be old ones under new names, with when each first ran."""
    for metric, seen in list(learning.items()):
        if metric.is_presence and metric.owner_kind == "agent" and now - seen.first < _RENAMED_WITHIN:
            table = sample(history, [seen.first - 3 * DAY, seen.first - 1, now], 1000, baseline)
            if old := former_name(metric.owner, seen.first, baseline, table):
                yield Rename(old, metric.owner, now), seen.first


def _under_suspicion(state: State) -> set[object]:
    breaches = [*state.waiting, *(each for incident in state.open if not incident.excuse for each in incident.breaches)]
    suspects = (suspect.component for each in breaches for suspect in each.diagnosis.suspects if suspect.share >= 0.2)
    return {*suspects, *(each.finding.metric for each in breaches)}


def assumed_baseline(workflow: str) -> Baseline:
    """Until one is learnt. It has no runs, and gains a norm for each thing that can fail as that is first seen."""
    return Baseline(
        workflow=workflow,
        start=0,
        end=0,
        hours=0,
        runs=0,
        covariates=Covariates(),
        order=Order(),
        norms=[],
        version=VERSION,
    )
