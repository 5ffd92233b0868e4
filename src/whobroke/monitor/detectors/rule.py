"""The user's own rules: fixed limits on the last minutes' runs, or on a gauge."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import Final, NamedTuple

from whobroke.measure.record import RunBrief
from whobroke.model.clock import MINUTE, iso
from whobroke.model.findings import CATALOGUE
from whobroke.model.live_settings import LiveRule
from whobroke.model.problem import Gauge, Problem, RuleState
from whobroke.model.text import plural
from whobroke.signals.metric import metric_for, signal_in
from whobroke.stats.intervals import share_in_words

_ABANDONED: Final = 5 * MINUTE
"""A run with no root span may still be going, and is not held to a rule until it has been quiet this long."""
_SURELY_BROKEN: Final = 20
"""So many runs without the value, or fewer over a whole window, and people are told."""


class RuleOutcome(NamedTuple):
    state: RuleState
    problem: Problem | None = None
    turning: int | None = None
    """As in `Course`, for the next look."""


class Course(NamedTuple):
    """How a rule stood at the last look."""

    firing: bool = False
    turning: int | None = None
    """Since when its runs have spoken for the other state, if they do."""


def evaluate(
    name: str,
    rule: LiveRule,
    briefs: Sequence[RunBrief],
    gauge: Gauge | None,
    now: int,
    since: int,
    course: Course = Course(),  # noqa: B008
) -> RuleOutcome:
    """`since` is when the rules were last changed."""
    window = rule.window_minutes * MINUTE
    if rule.gauge:
        return _of_gauge(name, rule, gauge, now - window, course, patient=now - since < min(window, 15 * MINUTE))
    settled = [brief for brief in briefs if brief.whole or brief.end < now - _ABANDONED]
    applying = [brief for brief in settled if name in brief.readings]
    shown = [(brief, value) for brief in applying if (value := brief.readings[name]) is not None]
    recent = [(brief, value) for brief, value in shown if brief.end > now - window]
    lacking = [brief for brief in applying if not shown or brief.end > shown[-1][0].end]
    # A value that is only in some runs is lacking once the gap is far longer than its usual one.
    if lacking and not recent and len(lacking) >= (10 * (len(applying) - len(lacking)) / len(shown) if shown else 0):
        sure = len(lacking) >= _SURELY_BROKEN or (not shown and lacking[0].end < now - window)
        if sure or not shown:
            return _broken(name, f"none of the last {plural(len(lacking), 'run')} shows {_subject(rule)}", tell=sure)
    if not applying and len(settled) >= 10 * _SURELY_BROKEN:
        return _broken(name, f"none of the last {len(settled):,} runs matches its `where`", tell=False)
    needed = rule.min_runs or (1 if rule.statistic == "each" and not rule.share else 5)
    if len(recent) < needed:
        text = f"{plural(len(recent), 'run')} to judge in {plural(rule.window_minutes, 'minute')}, of {needed} needed"
        return RuleOutcome(RuleState(name, "waiting", text))
    return _of_runs(name, rule, recent, course, now)


def _of_runs(name: str, rule: LiveRule, recent: list[tuple[RunBrief, float]], course: Course, now: int) -> RuleOutcome:
    """A rule that is clearly broken fires at once, and one that is barely broken after the hold time.

    It ends once it has been inside its limit by the recovery margin for the hold time.
    """
    past = [(brief, value) for brief, value in recent if _breaks(rule, value)]
    values, period = sorted(value for _, value in recent), f"in the last {plural(rule.window_minutes, 'minute')}"
    margins = rule.recovery_margin, 0, -rule.recovery_margin
    if rule.statistic == "each":
        clearly, broken, nearly = (len(past) > min(rule.share * (1 + m), 0.999) * len(recent) for m in margins)
        text = f"{_subject(rule)} {_limit(rule)} in {share_in_words(len(past), len(recent), 'run')} {period}"
    else:
        level = {"mean": fmean(values), "median": median(values), "p95": values[int(0.95 * len(values))]}[
            rule.statistic
        ]
        clearly, broken, nearly = (_breaks(rule, level, margin) for margin in margins)
        text = f"the {rule.statistic} of {_subject(rule)} is {level:.4g} over {plural(len(values), 'run')} {period}"
    turning = (course.turning or now) if (not nearly if course.firing else broken) else None
    held = turning is not None and now - turning >= rule.hold_minutes * MINUTE
    if (firing := clearly or course.firing != held) != course.firing:
        turning = None
    if not firing:
        return RuleOutcome(RuleState(name, "ok", text), None, turning)
    if not broken:
        text += f"; it ends after {rule.hold_minutes:g} minutes well inside its limit"
    past = past or recent
    outcome = _firing(name, rule, text, past[0][0].end)._replace(turning=turning)
    assert outcome.problem
    if not (rule.schema or rule.finding):
        outcome.problem.evidence.append(f"values from {values[0]:.4g} to {values[-1]:.4g}")
    if rule.finding in CATALOGUE:
        outcome.problem.next_step = f"`whobroke explain --id {past[-1][0].id}`. {CATALOGUE[rule.finding].control}"
    outcome.problem.workflows = list(dict.fromkeys(brief.workflow for brief, _ in past))
    outcome.problem.runs = [brief.id for brief, _ in past[-3:]]
    return outcome


def _of_gauge(
    name: str, rule: LiveRule, gauge: Gauge | None, oldest: int, course: Course, *, patient: bool
) -> RuleOutcome:
    if gauge is None:
        return _broken(name, f"{_subject(rule)} has never been reported", tell=not patient)
    if gauge.time < oldest:
        return _broken(name, f"{_subject(rule)} was last reported at {iso(gauge.time)}", tell=True)
    text = f"{_subject(rule)} is {gauge.value:.6g}, as of {iso(gauge.time)}"
    if _breaks(rule, gauge.value, -rule.recovery_margin * course.firing):
        return _firing(name, rule, text, gauge.time)
    return RuleOutcome(RuleState(name, "ok", text))


def _breaks(rule: LiveRule, value: float, margin: float = 0) -> bool:
    """`margin` moves each limit outwards by that share of itself."""
    if rule.schema or rule.finding:
        return bool(value)
    value = round(value, 9)  # Times and sizes have been through a logarithm.
    # A share cannot pass 1, so near 1 the margin is taken of what is left.
    above, below = (
        None if limit is None else limit + side * margin * (min(limit, 1 - limit) if 0 < limit < 1 else abs(limit))
        for limit, side in ((rule.above, 1), (rule.below, -1))
    )
    return (above is not None and value > above) or (below is not None and value < below)


def _firing(name: str, rule: LiveRule, text: str, since: int) -> RuleOutcome:
    metric = metric_for("finding", detail=rule.finding).name if rule.finding else rule.metric or ""
    kind = signal_in(metric if "/" in metric else f"run/{metric}")
    owner = metric.rpartition("/")[0].partition(":")[2].partition("@")[0]
    statistic = "" if rule.statistic == "each" else f"the {rule.statistic} of "
    problem = Problem(
        kind="rule",
        key=name,
        title=f"Rule {name}: {statistic}{_subject(rule)} {_limit(rule)}",
        evidence=[text],
        severity=rule.severity,
        pages=not (kind and kind.family in ("volume", "count")),
        components=list(filter(None, [rule.agent or rule.documents or owner])),
        since=since,
    )
    return RuleOutcome(RuleState(name, "firing", text), problem)


def _broken(name: str, why: str, *, tell: bool) -> RuleOutcome:
    step = "Check the rule's names against `whobroke runs --id ID`, and that what it reads is recorded."
    title = f"Rule {name} cannot be evaluated"
    problem = Problem(kind="broken_rule", key=name, title=title, evidence=[why], next_step=step)
    return RuleOutcome(RuleState(name, "broken", why), problem if tell else None)


def _subject(rule: LiveRule) -> str:
    if rule.metric or rule.gauge:
        return rule.metric or f"the gauge {rule.gauge}"
    if rule.finding:
        return f"the finding {rule.finding}{f' with {rule.agent}' if rule.agent else ''}"
    if rule.documents:
        return f"the number of documents from {rule.documents}"
    handed = f"the hand-off from {rule.agent or 'any agent'} to {rule.receiver}"
    payload = handed if rule.receiver else f"the output of {rule.agent or 'the run'}"
    return f"`{rule.field}` in {payload}" if rule.field else payload


def _limit(rule: LiveRule) -> str:
    sides = [f"{side} {limit:g}" for side, limit in (("above", rule.above), ("below", rule.below)) if limit is not None]
    return f"fails {rule.schema}" if rule.schema else f"is {' or '.join(sides) or 'raised'}"
