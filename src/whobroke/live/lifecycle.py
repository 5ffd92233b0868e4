"""Works out what has happened to an incident or a notice, and whether that is news."""

from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from whobroke.debug.confidence import GATE
from whobroke.model.clock import HOUR
from whobroke.model.problem import Happening, HistoryEntry, Problem, Tracked
from whobroke.model.text import short_id
from whobroke.model.verdict import FixReport, IncidentReport

_OUTCOMES: Final[dict[str, Happening]] = {
    "validated": "fix_validated",
    "failed": "fix_failed",
    "rolled_back": "fix_rolled_back",
}


def case_id(seen: Problem) -> str:
    """A rule that fires again is the same case again, so that a silence still holds."""
    if seen.kind == "incident":
        return seen.key
    return short_id(seen.kind, seen.key)


def follow(case: Tracked | None, seen: Problem, now: int) -> tuple[Tracked, list[HistoryEntry]]:
    events: list[Happening] = []
    if case is None:
        case, events = Tracked(id=case_id(seen), seen=seen, opened=now), ["opened"]
    elif case.closed is not None and seen.ended is None:
        case = replace(
            case, opened=now, closed=None, outcome="reopened", acknowledged=False, escalated=False, told=None
        )
        events = ["reopened"]
    elif case.closed is None and seen.ended is None and (news := _news(case.seen, seen)):
        events = [news]
    case = replace(case, seen=seen)
    entries = [HistoryEntry(case.id, now, event, seen.title) for event in events]
    if events and seen.kind == "incident":
        case.kept = list(dict.fromkeys([*case.kept, *seen.runs]))
    if seen.ended is not None and case.closed is None:
        case, last = close(case, "accepted" if seen.accepted else "resolved", seen.accepted or "It has recovered.", now)
        entries.append(last)
    return case, entries


def fix_news(case: Tracked, incident: IncidentReport, now: int) -> Iterator[tuple[str, HistoryEntry, FixReport | None]]:
    """What the history lacks, each with the key under which the case notes it."""
    for replay in incident.replays:
        if (key := f"replay {replay.at} {replay.record}") not in case.noted:
            yield key, HistoryEntry(case.id, now, "replayed", f"{replay.summary} See {replay.record}."), None
    for fix in (each for each in incident.fixes if each.is_a_fix):
        steps: list[tuple[Happening, str]] = [("fix_started", fix.title + "".join(f" {each}" for each in fix.caveats))]
        if fix.state != "watching":
            steps.append((_OUTCOMES[fix.state], f"{fix.title} {fix.reason}"))
        for event, text in steps:
            if (key := f"{event} {fix.id}") not in case.noted:
                yield key, HistoryEntry(case.id, now, event, text), fix


def close(case: Tracked, outcome: Happening, why: str, now: int) -> tuple[Tracked, HistoryEntry]:
    return replace(case, closed=now, outcome=outcome), HistoryEntry(case.id, now, outcome, why)


def _news(before: Problem, now: Problem) -> Happening | None:
    if (now.severity, before.severity) == ("critical", "degraded") or now.pages > before.pages:
        return "worsened"
    return "revised" if (now.confidence or 0) >= GATE and now.components[:1] != before.components[:1] else None


def announce(case: Tracked, now: int, patience_hours: float) -> tuple[Tracked, Happening | None, list[HistoryEntry]]:
    """What people have yet to be told. A silence holds news back until it ends, but never the end of a case."""
    seen, told = case.seen, case.told
    if case.closed is not None:
        return case, case.outcome if case.routes else None, []
    if now < case.silenced_until or (seen.part_of and not case.routes):
        return case, None, []
    event = _news(told, seen) if told else "reopened" if case.outcome == "reopened" else "opened"
    if event == "worsened":
        case = replace(case, acknowledged=False)
    doubtful = seen.confidence is not None and seen.confidence < GATE and now - case.opened >= patience_hours * HOUR
    entries = []
    if not (case.escalated or case.acknowledged or seen.muted) and (seen.severity == "critical" or doubtful):
        why = "It is critical." if seen.severity == "critical" else f"No cause is sure after {patience_hours:g} hours."
        case, event, entries = (
            replace(case, escalated=True),
            event or "escalated",
            [HistoryEntry(case.id, now, "escalated", why)],
        )
    if event:
        severity = "critical" if told and told.severity == "critical" else seen.severity
        case = replace(case, told=replace(seen, severity=severity, pages=seen.pages or bool(told and told.pages)))
    return case, event, entries
