"""Turns a breach into a notice if it is new wording, a new format, or a small loss beside a larger gain."""

from collections.abc import Iterable
from typing import Any, Final, Literal

import numpy as np

from whobroke.debug.harmless import Harmless
from whobroke.debug.incident import Breach
from whobroke.engine.data import TickData
from whobroke.engine.history import COMPARED, sample_each
from whobroke.engine.state import Effect, State
from whobroke.model.clock import DAY, HOUR, LATEST
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.models import learner_in
from whobroke.signals.content.learner import Content

PAUSED: Final = Reference(LATEST)
"""For a metric whose model has been outdated by new wording, until that has been learnt."""
_RUNS_A_SIDE: Final = 1500
_LONGEST_DOUBT: Final = 2 * DAY


def screen(
    state: State, due: Iterable[Breach], data: TickData, now: int, effects: list[Effect]
) -> tuple[State, list[Breach]]:
    """The state without the harmless ones among these breaches, and the others."""
    rest = []
    for breach in due:
        metric, diagnosis, example = breach.finding.metric, breach.diagnosis, ""
        kind: Harmless | Literal["wording"] = diagnosis.harmless
        if metric.spec.wording or kind == "format":
            learner = learner_in(data.watch.baseline, (metric.spec.wording or Content).name)
            before, since = _notes(learner.name, breach, data, now)
            verdict = bool(kind) or learner.is_reworded(metric, before, since)
            if verdict is None and now - breach.opened < _LONGEST_DOUBT and not data.watch.timeline.batch_hours:
                breach = breach._replace(in_doubt=True)
            elif verdict:
                kind, example = kind or "wording", learner.contrast(metric, before, since)
        if not kind:
            rest.append(breach)
            continue
        start = min(diagnosis.latest + diagnosis.width, now - diagnosis.width)
        level = PAUSED if kind == "wording" and metric.spec.learner else Reference(now, min(start, now - HOUR), now)
        waiting = tuple(each for each in state.waiting if each.finding.metric != metric)
        state = state._replace(references={**state.references, metric: level}, waiting=waiting)
        effects.append(Effect(kind, start, metric=metric, text=example))
    return state, rest


def _notes(name: str, breach: Breach, data: TickData, now: int) -> tuple[list[Any], list[Any]]:
    """Those of the runs from before the breach began, and of those since."""
    if data.watch.timeline.batch_hours:
        table, is_later = data.watch.table, data.watch.hour >= 0
    else:
        began = breach.diagnosis.earliest
        earlier = data.history.times(low := max(COMPARED, began - 14 * DAY), began)[-_RUNS_A_SIDE:]
        edges = int(earlier[0]) - 1 if len(earlier) else low, began, now
        table = sample_each(data.history, edges, _RUNS_A_SIDE, data.watch.baseline)
        is_later = table.end > began
    notes = table.notes.get(name, {})
    before, since = (
        [notes[row] for row in np.flatnonzero(side).tolist() if row in notes] for side in (~is_later, is_later)
    )
    return before, since
