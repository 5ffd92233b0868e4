"""Turns a report's incidents into what an alert says of them."""

from msgspec.structs import replace

from whobroke.model.change import Acceptance
from whobroke.model.clock import parse_time
from whobroke.model.component import TRAFFIC
from whobroke.model.problem import HistoryEntry, Problem
from whobroke.model.verdict import Evidence, FixReport, IncidentReport
from whobroke.report import words
from whobroke.signals.declaration import EXPENSE
from whobroke.signals.metric import signal_in


def incident_problem(incident: IncidentReport, acceptance: Acceptance) -> Problem:
    cause = incident.causes[0]
    role = "Root cause" if cause.confidence >= 0.7 else "First suspect"
    affected = [f"It affects {words.affected(cause.segment)}."] if cause.segment else []
    affected += [words.impact(incident.impact)] if incident.impact else []
    evidence = [
        f"{role}: {words.component(cause)}, {words.sureness(cause)}",
        f"Since {words.since(incident)}",
        " ".join(affected) or "It is not limited to one kind of request.",
        *map(_line, incident.evidence[:6]),
        *(f"Change: {words.change(change)}" for change in incident.changes[:3]),
    ]
    return Problem(
        kind="incident",
        key=incident.id,
        title=incident.summary,
        evidence=evidence,
        severity=incident.severity,
        pages=pages(incident),
        workflows=[incident.workflow],
        components=[cause.component],
        confidence=cause.confidence,
        next_step=incident.next_step,
        runs=[*incident.examples["after"], *incident.examples["before"]],
        since=parse_time(incident.onset_interval[0]),
        detected=parse_time(incident.detected_at),
        ended=parse_time(incident.closed_at) if incident.closed_at else None,
        accepted=incident.accepted_because,
        acceptance=acceptance,
        fixing=incident.state == "fixing",
        outage=bool(incident.outage) and any(map(_mostly_fails, incident.evidence)),
    )


def pages(incident: IncidentReport) -> bool:
    """Wrong or failed work pages, and so does taking three times as long. Cost never does.

    Harm that comes from new kinds of request can wait for the morning unless it is critical, since nothing has broken.
    """
    if incident.causes[0].component == TRAFFIC.name and incident.severity != "critical":
        return False
    families = {kind.family for each in incident.evidence if each.breached and (kind := signal_in(each.metric))}
    return not families or not families <= set(EXPENSE) or any(map(_far_slower, incident.evidence))


def fix_problem(incident: Problem, fix: FixReport, entry: HistoryEntry, bad: bool) -> Problem:
    verdict = {"validated": "is validated", "rolled_back": "has failed, and is rolled back"}.get(
        fix.state, "has failed" if fix.recorded else "has made it worse"
    )
    step = f"Roll it back: `whobroke fix rollback {fix.id}`." if bad else None
    evidence = [
        entry.text if entry.event == "rollback_hook" else fix.reason,
        *map(words.fix_evidence, fix.evidence[:6]),
        *fix.rechecked,
        *(f"Changed meanwhile: {words.change(change)}" for change in fix.confounders[:3]),
        f"The incident: {incident.title}",
    ]
    title = f"{fix.title.removesuffix('.')} {verdict}"
    return replace(incident, title=title, evidence=evidence, next_step=step, pages=bad and incident.pages)


def _mostly_fails(evidence: Evidence) -> bool:
    kind = signal_in(evidence.metric)
    return bool(kind and kind.role == "presence") and evidence.after.value >= 0.5


def _far_slower(evidence: Evidence) -> bool:
    return evidence.unit == "seconds" and bool(evidence.before and evidence.after.value >= 3 * evidence.before.value)


def _line(evidence: Evidence) -> str:
    before, after = (words.estimate(each, evidence.unit) for each in (evidence.before, evidence.after))
    sides = (f"{level} ({likely})" if likely else level for level, likely in (before, after))
    return f"{evidence.where}: {evidence.what}, {' → '.join(sides)}"
