"""Decides whether the metrics that moved with a symptom show that it does no harm."""

from typing import Final, Literal, TypeAlias

from whobroke.debug.timing import Timing
from whobroke.monitor.baseline import Norm
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric, metric_for

Harmless: TypeAlias = Literal["", "format", "trade"]
_MOVED: Final = 3.0
_SCORE_ROSE: Final = 2.0
_THROUGHOUT: Final = 0.8


def harmless(symptom: Metric, timing: Timing, watch: Watch) -> Harmless:
    if symptom.role in ("field_type", "field_present") and symptom.owner_kind == "agent":
        return "format" if _is_new_format(symptom, timing, watch) else ""
    return "trade" if _scores_rose(symptom, timing, watch) or _fails_less(symptom, timing, watch) else ""


def _shift(metric: Metric, timing: Timing) -> float:
    """0 unless it is clear."""
    line = timing.line(metric)
    return float(timing.shift[line]) * bool(abs(timing.z[line]) >= _MOVED)


def _size(metric: Metric, timing: Timing) -> float:
    return abs(float(timing.shift[timing.line(metric)]))


def _harms(watch: Watch) -> dict[Metric, Norm]:
    return {m: norm for m, norm in watch.norms.items() if norm.worse and m.family in ("quality", "failure")}


def _is_new_format(symptom: Metric, timing: Timing, watch: Watch) -> bool:
    agent, throughout = symptom.owner, _size(symptom, timing) >= _THROUGHOUT
    harmed = any(n.worse * _shift(m, timing) > n.least and not m.spec.wording for m, n in _harms(watch).items())
    # A field that was added later, and has now been taken out again, is one that the system has done without.
    owner = watch.norms.get(metric_for("presence", "agent", agent))
    if owner and watch.norms[symptom].since > owner.since and throughout and not harmed:
        return True
    own = {m: _shift(m, timing) for m in watch.norms if m.is_shape and m.owner == agent and not m.later}
    # Code may well need a field of a payload that is handed on, or an object that now and then is none.
    whole = {
        m.detail: own[m] for m in own if m.role == "field_type" and m.detail[0] == "=" and m.agent == symptom.agent
    }
    retyped = -min(whole.values(), default=0) >= _THROUGHOUT or whole.get("=text", 0) < 0
    renamed = throughout and any(own[m] >= _THROUGHOUT for m in own if m.role == "field_present")
    hands_on = any(m.is_route and m.owner == agent for m in watch.norms) or any(
        agent in each for each in watch.baseline.order.inside.values()
    )
    return (retyped and not harmed) if hands_on else (retyped or renamed)


def _scores_rose(symptom: Metric, timing: Timing, watch: Watch) -> bool:
    """A signal that learns only stands in for a score, so the scores overrule it."""
    if not (symptom.spec.learner and symptom.owner_kind == "agent"):
        return False
    scores = {m: norm for m, norm in _harms(watch).items() if m.is_score and m.component in (None, symptom.component)}
    return min((-norm.worse * float(timing.z[timing.line(m)]) for m, norm in scores.items()), default=0) >= _SCORE_ROSE


def _fails_less(symptom: Metric, timing: Timing, watch: Watch) -> bool:
    """A model that stops failing may decline a little more often instead."""
    harms, size = _harms(watch), _size(symptom, timing)
    if symptom not in harms or symptom.spec.unit != "share" or symptom.is_presence or size >= 0.15:
        return False
    gains = (
        -norm.worse * _shift(metric, timing)
        for metric, norm in harms.items()
        if metric.spec.marks_failure and not (metric.spec.wording or metric.role == "verdict")
        if symptom.owner_kind == "run" or metric.component == symptom.component
        if norm.noise.span == 1
    )
    return max(gains, default=0) > max(0.1, 2 * size)
