"""Writes figures and times as a person would."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

from whobroke.model.run import Run, Score
from whobroke.model.text import amount as amount
from whobroke.model.text import listing, plural, same_data, shorten
from whobroke.model.verdict import (
    Cause,
    ChangeSeen,
    Deploy,
    Estimate,
    Evidence,
    FixEvidence,
    FixReport,
    Impact,
    IncidentReport,
    Routing,
    RunGroup,
    ScoreSeen,
)

TONES: Final = {
    **dict.fromkeys(
        ("critical", "error", "failed", "broken", "firing", "worse", "not back", "stopped", "over_cap", "fail"), "bad"
    ),
    **dict.fromkeys(("degraded", "paused", "rolled_back", "rejected", "finding", "refused", "overbuilt"), "warn"),
    **dict.fromkeys(
        ("nominal", "ok", "resolved", "validated", "holds", "back", "better", "same", "passed", "lean", "pass"), "good"
    ),
    **dict.fromkeys(("fixing", "watching", "accepted", "diagnosed", "acknowledged", "silenced", "open"), "busy"),
}
SIGNS: Final = {"bad": "✕", "warn": "▲", "good": "✓", "busy": "●", "unknown": "○"}
"""So that no state is told by its colour alone."""
UNITS: Final = {"tokens": "in tokens", "size": "in characters or items", "count": "a count", "score": "a score"}
"""For a chart whose axis shows bare numbers."""
LIKELY: Final = "A “likely” range is a 95% interval: the true figure is very probably inside it. Times are in UTC."
_FINDINGS: Final = {
    "thrash": "repeated call",
    "fan_out": "too many agents at once",
    "injection_spread": "injected instructions passed on",
    "over_estimate": "cost over its estimate",
    "over_cap": "cost over its cap",
}


def estimate(figure: Estimate | None, unit: str) -> tuple[str, str]:
    """The level with its count, and the range in which it likely lies."""
    if figure is None:
        return "not there yet", ""
    level = f"{amount(figure.value, unit)}{' of' if unit == 'share' else ', mean of'} {figure.n:,}"
    if figure.interval is None or figure.interval[0] == figure.interval[1]:
        return level, ""
    low, high = (amount(max(0.0, end) if unit != "score" else end, unit) for end in figure.interval)
    if unit == "share" and ("." in low) != ("." in high):
        low, high = (f"{max(0.0, end):.1%}" for end in figure.interval)
    return level, f"{low.removesuffix('%').removesuffix(' s')}\u2013{high}"


def level(value: Estimate | None, unit: str) -> str:
    return amount(value.value if value else None, unit)


def figure(value: Estimate | None, unit: str = "share") -> str:
    """An estimate on one line."""
    size, likely = estimate(value, unit) if value else ("no runs", "")
    return f"{size} ({likely})" if likely else size


def difference(evidence: Evidence) -> str:
    before = level(evidence.before, evidence.unit)
    return f"{evidence.where}: {evidence.what}, {before} → {amount(evidence.after.value, evidence.unit)}"


def fix_evidence(row: FixEvidence) -> str:
    normal, before = (level(each, row.unit) for each in (row.normal, row.before))
    since = figure(row.after, row.unit)
    return f"{row.where}: {row.what}, {before} → {since}, normally {normal}: {row.outcome}"


def fix_state(fix: FixReport) -> str:
    return f"{fix.title.removesuffix('.')}, at {moment(fix.at)}: {fix.outcome}. {fix.reason}"


def score(seen: ScoreSeen) -> str:
    likely = estimate(seen.mean, "score")[1]
    mean = f"{amount(seen.mean.value, 'score')} over {plural(seen.mean.n, 'run')}" + (f" ({likely})" if likely else "")
    way = "watched in both directions" if seen.both_ways else f"{seen.better} is better"
    return f"{seen.name}{f' of {seen.agent}' if seen.agent else ''}: {mean}; {way}"


def scores_in_brief(scores: Sequence[Score]) -> str:
    """Each name once, with its values."""
    values: dict[str, list[str]] = {}
    for each in scores[:100]:
        values.setdefault(each.name, []).append(
            each.label or ("" if each.value is None else amount(each.value, "score"))
        )
    said = (f"{shorten(name, 40)} = {shorten(', '.join(given), 30)}" for name, given in list(values.items())[:3])
    return "; ".join(said) + "; …" * (len(values) > 3)


def exchange(run: Run, most: int = 140) -> list[str]:
    """The start of what was asked, and of what was answered."""
    sides = run.question or run.input, run.error or run.answer or run.output
    return ["not recorded" if s is None else shorten(same_data(s), most) for s in sides]


def finding(kind: str) -> str:
    """A short name for a kind of finding."""
    return _FINDINGS.get(kind) or kind.replace("_", " ")


def moment(time: str) -> str:
    return f"{time[:10]} {time[11:16]} UTC"


def sureness(cause: Cause) -> str:
    return f"confidence {cause.confidence:.2f} ({likelihood(cause.confidence)})"


def likelihood(confidence: float) -> str:
    return "very likely" if confidence >= 0.9 else "likely" if confidence >= 0.7 else "not sure"


def component(cause: Cause) -> str:
    return "the traffic" if cause.kind == "traffic" else f"{cause.kind} {cause.component}"


def since(incident: IncidentReport) -> str:
    low, high = incident.onset_interval
    if low == high:
        return f"somewhere between the two batches; the later one begins at {moment(incident.onset)}"
    onset, detected = datetime.fromisoformat(incident.onset), datetime.fromisoformat(incident.detected_at)
    spread = (datetime.fromisoformat(high) - datetime.fromisoformat(low)).total_seconds() / 7200
    delay = (detected - onset).total_seconds() / 3600
    text = f"{moment(incident.onset)}, give or take {duration(spread)}; detected {duration(delay)} later"
    if incident.closed_at:
        text += f"; {'accepted' if incident.accepted_because else 'recovered'} at {moment(incident.closed_at)}"
    return text


def affected(segment: dict[str, str]) -> str:
    if list(segment) == ["topic"]:
        return "only requests about " + " or ".join(f"“{word}”" for word in segment["topic"].split(" or "))
    return "only runs with " + " and ".join(f"{name} = {value}" for name, value in segment.items())


def group(found: RunGroup) -> str:
    def share(of: Estimate, noun: str) -> str:
        return f"{level(of, 'share')} of {plural(of.n, noun)} (likely {estimate(of, 'share')[1]})"

    bad, rest = share(found.bad, "bad run"), share(found.rest, "other run")
    if found.by == "request":
        return f"Requests with “{found.name}”: {bad}, and {rest}."
    return f"In {bad}, {found.name}."


def change(seen: ChangeSeen) -> str:
    return f"{moment(seen.time)}{from_onset(seen)}  {seen.component or 'whole workflow'}: {seen.summary}"


def from_onset(seen: ChangeSeen) -> str:
    if (hours := seen.hours_from_onset) is None:
        return ""
    side = "after" if hours > 0 else "before"
    return " (at the onset)" if abs(hours) <= 2 else f" ({duration(abs(hours))} {side} the onset)"


def routes(matrix: Routing) -> list[str]:
    """The true ones and those taken."""
    sides = (matrix.before, matrix.after)
    return sorted({name for side in sides for truth, taken in side.items() for name in (truth, *taken)})[:30]


def duration(hours: float) -> str:
    if hours < 1.5:
        return f"{max(1, round(60 * hours))} min"
    return f"{round(hours)} h" if hours < 72 else f"{hours / 24:.0f} days"


def deploy_line(deploy: Deploy) -> str:
    what = "; ".join(
        f"{each.component}: {each.summary}" if each.component else each.summary for each in deploy.changes[:4]
    )
    return f"{moment(deploy.time)}  {deploy.verdict.upper()}  {what} (in {deploy.workflow}). {deploy.reason}"


def impact(found: Impact) -> str:
    """A sentence on who was affected, and what it costs."""
    counts = ((found.conversations, "conversation"), (found.customers, "customer"))
    others = [f"{'at least ' * (not found.exact)}{plural(n, noun)}" for n, noun in counts if n]
    runs = "about " * (not found.exact) + plural(found.runs, "run")
    text = f"It has affected {listing([runs, *others])}."
    if (extra := found.extra_usd_per_day) and extra.interval and extra.interval[0] > 0:
        low, high = (amount(each, "usd") for each in extra.interval)
        return f"{text} It costs {amount(extra.value, 'usd')} more a day (likely {low} to {high})."
    if found.bad_runs_usd_per_day:
        return f"{text} Such runs cost {amount(found.bad_runs_usd_per_day, 'usd')} a day."
    return text
