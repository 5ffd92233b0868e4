"""Applies the user's own rules to the last minutes' runs, or to a gauge."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import Final, NamedTuple, TypeAlias

from msgspec.structs import replace

from whobroke.measure.readings import COMPONENT, worst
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
_MOST_GROUPS: Final = 20
"""So many groups of one rule can fire at a time, the busiest first."""
_SURELY_BROKEN: Final = 20
"""So many runs without the value, or fewer over a whole window, and people are told."""


class Course(NamedTuple):
    """How a rule stood at the last look."""

    firing: bool = False
    turning: int | None = None
    """Since when its runs have spoken for the other state, if they do."""


Courses: TypeAlias = dict[tuple[str, str], Course]
"""By workflow and group. Those that are quiet are left out."""


class RuleOutcome(NamedTuple):
    state: RuleState
    problems: Sequence[Problem] = ()
    courses: Courses = {}  # noqa: RUF012
    unjudged: Sequence[str] = ()
    """The keys of the problems that were firing, and have too few runs to be judged now."""


class _Value(NamedTuple):
    brief: RunBrief
    component: str
    value: float


def evaluate(
    name: str, rule: LiveRule, briefs: Sequence[RunBrief], gauge: Gauge | None, now: int, since: int, courses: Courses
) -> RuleOutcome:
    """Each workflow is judged apart, and within it each group. `since` is when the rules were last changed."""
    window = rule.window_minutes * MINUTE
    if rule.gauge:
        patient = now - since < min(window, 15 * MINUTE)
        return _of_gauge(name, rule, gauge, now - window, courses, patient=patient)
    settled = [brief for brief in briefs if brief.whole or brief.end < now - _ABANDONED]
    applying = [brief for brief in settled if name in brief.readings]
    shown = [brief for brief in applying if brief.readings[name].values]
    recent = [brief for brief in shown if brief.end > now - window]
    lacking = [brief for brief in applying if not shown or brief.end > shown[-1].end]
    # A value that is only in some runs is lacking once the gap is far longer than its usual one.
    if lacking and not recent and len(lacking) >= (10 * (len(applying) - len(lacking)) / len(shown) if shown else 0):
        sure = len(lacking) >= _SURELY_BROKEN or (not shown and lacking[0].end < now - window)
        if sure or not shown:
            why = f"none of the last {plural(len(lacking), 'run')} shows {_subject(rule)}"
            return _broken(name, rule, why, courses, tell=sure)
    if not applying and len(settled) >= 10 * _SURELY_BROKEN:
        return _broken(name, rule, f"none of the last {len(settled):,} runs matches its `where`", courses, tell=False)
    return _of_groups(name, rule, recent, courses, now)


def _of_groups(name: str, rule: LiveRule, recent: list[RunBrief], courses: Courses, now: int) -> RuleOutcome:
    """A group has one problem, in however many workflows it fires."""
    grouped: defaultdict[tuple[str, str], list[_Value]] = defaultdict(list)
    for brief in recent:
        reading = brief.readings[name]
        values = [_Value(brief, *each) for each in reading.values.items()]
        if rule.group_by != COMPONENT:
            nearest = worst(rule, reading.values.values())
            values = [next(each for each in values if each.value == nearest)]
        for each in values:
            grouped[brief.workflow, each.component if rule.group_by == COMPONENT else reading.group].append(each)
    needed = rule.min_runs or (1 if rule.statistic == "each" and not rule.share else 5)
    judged = {
        place: _of_runs(rule, values, courses.get(place, Course()), now)
        for place, values in sorted(grouped.items(), key=lambda each: -len(each[1]))
        if len(values) >= needed
    }
    # A group that has had no run for a whole window may be a customer who has gone, so it does not fire for ever.
    kept = {
        place: each for place, each in courses.items() if place not in judged and (not place[1] or place in grouped)
    }
    kept |= {place: course for place, (course, _) in judged.items() if course != Course()}
    problems: dict[str, Problem] = {}
    for (workflow, group), (course, text) in judged.items():
        if course.firing and (group in problems or len(problems) < _MOST_GROUPS):
            past = [each for each in grouped[workflow, group] if _breaks(rule, each.value)] or grouped[workflow, group]
            problem = problems.setdefault(group, _firing(name, rule, group, past[0].brief.end))
            _add_evidence(problem, rule, f"{text}{f', in {workflow}' * bool(problem.evidence)}", past)
    if judged:
        text = next((each.evidence[0] for each in problems.values()), next(iter(judged.values()))[1])
        state = RuleState(name, "firing" if problems else "ok", text)
    else:
        count = plural(max(map(len, grouped.values()), default=0), "run")
        state = RuleState(
            name, "waiting", f"{count} to judge in {plural(rule.window_minutes, 'minute')}, of {needed} needed"
        )
    unjudged = [_key(name, rule, place[1]) for place, each in kept.items() if each.firing and place not in judged]
    return RuleOutcome(state, list(problems.values()), kept, unjudged)


def _of_runs(rule: LiveRule, recent: list[_Value], course: Course, now: int) -> tuple[Course, str]:
    """A rule that is clearly broken fires at once, and one that is barely broken after the hold time.

    It ends once it has been inside its limit by the recovery margin for the hold time.
    """
    past = sum(_breaks(rule, each.value) for each in recent)
    values, period = sorted(each.value for each in recent), f"in the last {plural(rule.window_minutes, 'minute')}"
    margins = rule.recovery_margin, 0, -rule.recovery_margin
    if rule.statistic == "each":
        clearly, broken, nearly = (past > min(rule.share * (1 + m), 0.999) * len(recent) for m in margins)
        text = f"{_subject(rule)} {_limit(rule)} in {share_in_words(past, len(recent), 'run')} {period}"
    else:
        levels = {"mean": fmean(values), "median": median(values), "p95": values[int(0.95 * len(values))]}
        clearly, broken, nearly = (_breaks(rule, levels[rule.statistic], margin) for margin in margins)
        text = f"the {rule.statistic} of {_subject(rule)} is {levels[rule.statistic]:.4g}"
        text += f" over {plural(len(values), 'run')} {period}"
    turning = (course.turning or now) if (not nearly if course.firing else broken) else None
    held = turning is not None and now - turning >= rule.hold_minutes * MINUTE
    firing = clearly or course.firing != held
    if firing and not broken:
        text += f"; it ends after {rule.hold_minutes:g} minutes well inside its limit"
    return Course(firing, turning if firing == course.firing else None), text


def _add_evidence(problem: Problem, rule: LiveRule, text: str, past: list[_Value]) -> None:
    """`past` are one workflow's values that break the rule."""
    problem.evidence.append(text)
    named = Counter(each.component for each in past if each.component)
    if "*" in (rule.metric or rule.documents or "") and named:
        problem.evidence.append(", ".join(f"{name} in {plural(count, 'run')}" for name, count in named.most_common(5)))
        problem.title += f", for {named.most_common(1)[0][0]}" * (not problem.workflows and rule.group_by != COMPONENT)
    if not (rule.schema or rule.finding):
        values = [each.value for each in past]
        problem.evidence.append(f"values from {min(values):.4g} to {max(values):.4g}")
    if rule.finding in CATALOGUE:
        problem.next_step = f"`whobroke explain --id {past[-1].brief.id}`. {CATALOGUE[rule.finding].control}"
    problem.components = list(dict.fromkeys([*problem.components, *(name for name, _ in named.most_common(5))]))
    problem.workflows.append(past[0].brief.workflow)
    problem.runs += [each.brief.id for each in past[-3:]]


def _of_gauge(
    name: str, rule: LiveRule, gauge: Gauge | None, oldest: int, courses: Courses, *, patient: bool
) -> RuleOutcome:
    if gauge is None:
        return _broken(name, rule, f"{_subject(rule)} has never been reported", courses, tell=not patient)
    if gauge.time < oldest:
        return _broken(name, rule, f"{_subject(rule)} was last reported at {iso(gauge.time)}", courses, tell=True)
    text = f"{_subject(rule)} is {gauge.value:.6g}, as of {iso(gauge.time)}"
    if not _breaks(rule, gauge.value, -rule.recovery_margin * bool(courses)):
        return RuleOutcome(RuleState(name, "ok", text))
    problem = replace(_firing(name, rule, "", gauge.time), evidence=[text])
    return RuleOutcome(RuleState(name, "firing", text), [problem], {("", ""): Course(True)})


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


def _key(name: str, rule: LiveRule, group: str) -> str:
    return f"{name} ({rule.group_by} = {group})" if group else name


def _firing(name: str, rule: LiveRule, group: str, since: int) -> Problem:
    metric = metric_for("finding", detail=rule.finding).name if rule.finding else rule.metric or ""
    kind = signal_in(metric if "/" in metric else f"run/{metric}")
    statistic = "" if rule.statistic == "each" else f"the {rule.statistic} of "
    return Problem(
        kind="rule",
        key=(key := _key(name, rule, group)),
        title=f"Rule {key}: {statistic}{_subject(rule)} {_limit(rule)}",
        severity=rule.severity,
        pages=not (kind and kind.family in ("volume", "count")),
        components=[rule.documents] if rule.documents and "*" not in rule.documents else [],
        since=since,
    )


def _broken(name: str, rule: LiveRule, why: str, courses: Courses, *, tell: bool) -> RuleOutcome:
    """What was firing goes on firing."""
    step = "Check the rule's names against `whobroke runs --id ID`, and that what it reads is recorded."
    title = f"Rule {name} cannot be evaluated"
    problem = Problem(kind="broken_rule", key=name, title=title, evidence=[why], next_step=step)
    firing = [_key(name, rule, group) for (_, group), course in courses.items() if course.firing]
    return RuleOutcome(RuleState(name, "broken", why), [problem] * tell, courses, firing)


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
