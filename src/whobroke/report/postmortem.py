"""Writes an incident's history as a Markdown document."""

from collections.abc import Sequence

from whobroke.model.clock import iso
from whobroke.model.problem import HistoryEntry
from whobroke.model.verdict import FixReport, IncidentReport
from whobroke.report import words
from whobroke.report.blocks import Block, Facts, Grid, escaped, markdown
from whobroke.report.fix_text import fix_blocks
from whobroke.report.words import figure

_PEOPLE = ("acknowledged", "silenced", "escalated", "rollback_hook", "withdrawn", "reopened")


def postmortem(incident: IncidentReport, history: Sequence[HistoryEntry]) -> str:
    cause = incident.causes[0]
    times = [
        (f"Time to {name}", [f"{hours:,.1f} h from the onset" if hours is not None else "not reached"])
        for name, hours in incident.hours_to.items()
    ]
    evidence = [(e.where, e.what, figure(e.before, e.unit), figure(e.after, e.unit)) for e in incident.evidence]
    diffs = [(words.change(change), change.diff[:12]) for change in incident.changes]
    sections: dict[str, list[Block]] = {
        "Summary": [
            Facts(
                [
                    ("What happened", [incident.summary]),
                    ("State", [f"{incident.state}, {incident.severity}"]),
                    ("Cause", [f"{words.component(cause)}, {words.sureness(cause)}"]),
                    ("Affected", [words.affected(cause.segment)] if cause.segment else []),
                    ("Accepted", [each.words for each in incident.hypotheses if each.state == "accepted"]),
                    *times,
                    ("Next step", [incident.next_step]),
                ]
            )
        ],
        "Timeline": [Grid(["When", "What"], [(words.moment(at), text) for at, text in _timeline(incident, history)])],
        "Evidence": [
            Grid(["Where", "What", "Before (likely range)", "Since (likely range)"], evidence),
            Facts(
                [
                    ("What was said", [incident.quotes.finding] if incident.quotes else []),
                    ("What the bad runs have in common", [words.group(each) for each in incident.groups]),
                    *diffs,
                    ("Not at fault", [f"{each.component}: {each.why}" for each in incident.cleared]),
                ]
            ),
        ],
        "Fixes": [block for fix in incident.fixes for block in fix_blocks(fix)],
    }
    parts = (f"## {title}\n\n{markdown(blocks)}" for title, blocks in sections.items() if blocks)
    return f"# Post-mortem: incident {incident.id} in {escaped(incident.workflow)}\n\n{''.join(parts)}".rstrip()


def _timeline(incident: IncidentReport, history: Sequence[HistoryEntry]) -> list[tuple[str, str]]:
    closed = f"Accepted: {incident.accepted_because}" if incident.accepted_because else "The harm has ended."
    events = [
        *(
            (each.time, f"Change to {each.component or 'the workflow'}: {each.summary}")
            for each in incident.changes
            if each.kind != "fix"
        ),
        (incident.onset, "The fault begins, as far as can be told."),
        (incident.detected_at, "Detected."),
        (incident.diagnosed_at, f"Diagnosed: {words.component(incident.causes[0])}."),
        *((each.at, f"Replay: {each.summary} See {each.record}.") for each in incident.replays),
        *(event for fix in incident.fixes for event in _events(fix)),
        (incident.closed_at, closed),
        *((iso(e.time), f"{e.event.replace('_', ' ').capitalize()}: {e.text}") for e in history if e.event in _PEOPLE),
    ]
    return sorted(((at, text) for at, text in events if at), key=lambda event: event[0])


def _events(fix: FixReport) -> list[tuple[str | None, str]]:
    return [
        (fix.at, fix.title + (f" It was started against advice: {fix.override}." if fix.override else "")),
        (
            fix.decided_at,
            f"The fix {fix.id} {'has failed' if fix.verdict == 'failed' else 'is validated'}."
            if fix.recorded
            else f"The change {fix.id}: {fix.outcome}.",
        ),
        (fix.rolled_back_at, f"The fix {fix.id} is rolled back: {fix.rolled_back_because}."),
    ]
