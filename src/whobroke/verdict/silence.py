"""Decides whether a workflow's runs have stopped coming, as far as files can show it."""

from typing import Final

from whobroke.engine.workflow import Engine
from whobroke.model.clock import HOUR
from whobroke.model.problem import Problem
from whobroke.monitor.detectors.silence import LOOK_BACK, RETIRED_AFTER, traffic_stopped

_EXPORT_AGE: Final = 2 * HOUR
"""A file may be this old before its end counts as silence."""


def silence(engine: Engine, clock: int) -> Problem | None:
    """Up to the end of the other workflows' runs, or up to `clock` if the runs are recent."""
    if engine.plan.comparing or engine.progress.batch or not (found := engine.history.bounds(engine.low, engine.now)):
        return None
    recent = _EXPORT_AGE < clock - (last := found[1]) < RETIRED_AFTER
    until = min(clock if recent else engine.now - _EXPORT_AGE, last + RETIRED_AFTER)
    ends = engine.history.times(last - LOOK_BACK, last).tolist() if until > last else []
    return traffic_stopped(engine.workflow, [(end, 1) for end in ends], until)
