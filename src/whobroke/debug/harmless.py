"""Decides whether the metrics that moved with a symptom show that it does no harm."""

from typing import Final, Literal, TypeAlias

from whobroke.debug.timing import Timing
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric, metric_for

Harmless: TypeAlias = Literal["", "format", "trade"]
_MOVED: Final = 3.0
_SCORE_ROSE: Final = 2.0
_THROUGHOUT: Final = 0.8


def harmless(symptom: Metric, timing: Timing, watch: Watch) -> Harmless:
    def shift(metric: Metric) -> float:
        """0 unless it is clear."""
        line = timing.line(metric)
        return float(timing.shift[line]) * bool(abs(timing.z[line]) >= _MOVED)

    size = abs(float(timing.shift[timing.line(symptom)]))
    shares = {m: norm for m, norm in watch.norms.items() if norm.worse and m.family in ("quality", "failure")}
    if symptom.role in ("field_type", "field_present") and symptom.owner_kind == "agent":
        own = [each for each in watch.norms if each.is_shape and each.owner == symptom.owner and not each.later]
        # Code may well need a field of a payload that is handed on, or an object that now and then is none.
        whole = {
            m.detail: shift(m)
            for m in own
            if m.role == "field_type" and m.detail[0] == "=" and m.agent == symptom.agent
        }
        retyped = -min(whole.values(), default=0) >= _THROUGHOUT or whole.get("=text", 0) < 0
        is_last = not any(m.is_route and m.owner == symptom.owner for m in watch.norms) and not any(
            symptom.owner in each for each in watch.baseline.order.inside.values()
        )
        renamed = (
            is_last and size >= _THROUGHOUT and any(shift(m) >= _THROUGHOUT for m in own if m.role == "field_present")
        )
        harmed = any(n.worse * shift(m) > n.least and not m.spec.wording for m, n in shares.items())
        # A field that was added later, and has now been taken out again, is one that the system has done without.
        owner = watch.norms.get(metric_for("presence", "agent", symptom.owner))
        if owner and watch.norms[symptom].since > owner.since and size >= _THROUGHOUT and not harmed:
            return "format"
        return "format" if (retyped or renamed) and (is_last or not harmed) else ""
    if symptom.spec.learner and symptom.owner_kind == "agent":  # It only stands in for a score.
        scores = (m for m in shares if m.is_score and m.component in (None, symptom.component))
        gained = [-shares[m].worse * float(timing.z[timing.line(m)]) for m in scores]
        if gained and min(gained) >= _SCORE_ROSE:
            return "trade"
    if symptom in shares and symptom.spec.unit == "share" and not symptom.is_presence and size < 0.15:
        # A model that stops failing may decline a little more often instead.
        gains = (
            -norm.worse * shift(metric)
            for metric, norm in shares.items()
            if metric.spec.marks_failure and not (metric.spec.wording or metric.role == "verdict")
            if symptom.owner_kind == "run" or metric.component == symptom.component
            if norm.noise.span == 1
        )
        return "trade" if max(gains, default=0) > max(0.1, 2 * size) else ""
    return ""
