"""Writes the report of `check` for the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from whobroke.model.quotes import Quotes
from whobroke.model.text import listing, plural
from whobroke.model.verdict import ChangeSeen, ErrorCount, Evidence, IncidentReport, Report, Routing, WorkflowReport
from whobroke.report import words
from whobroke.report.terminal import COLOURS, fields, lines, marked, safe, table

_MOST_WORKFLOWS: Final = 8
_MOST_EVIDENCE: Final = 10
_ALARMS: Final = {"rule": "{} firing", "tick_failed": "no verdict can be reached"}


def headline(report: Report) -> str:
    count = sum(incident.is_open for incident in report.incidents)
    if count:
        return plural(count, "open incident")
    if alarms := Counter(kind for kind, _ in {(each.kind, each.text) for each in report.notices} if kind in _ALARMS):
        return listing([_ALARMS[kind].format(plural(count, kind)) for kind, count in sorted(alarms.items())])
    if report.status == "unknown" and any(notice.kind == "traffic_stopped" for notice in report.notices):
        return "runs have stopped coming"
    if report.breaches:
        return "something has got worse, and the cause is not yet clear"
    return "not enough evidence" if report.status == "unknown" else "nothing is past its threshold"


def render(report: Report) -> Iterator[RenderableType]:
    scope = f"{plural(report.runs, 'run')} in {plural(len(report.workflows), 'workflow')}"
    yield safe(report.status.upper(), COLOURS[report.status]) + safe(f"  {headline(report)} ({scope})")
    if general := [safe(notice.text) for notice in report.notices if not notice.workflow]:
        yield ""
        yield fields([("Notices", lines(general))])
    for incident in report.incidents:
        yield ""
        yield from render_incident(incident)
    for workflow in report.workflows[:_MOST_WORKFLOWS]:
        yield ""
        yield from _workflow(workflow, report)
    if report.incidents:
        yield ""
        yield safe(words.LIKELY, "dim")
    if rest := report.workflows[_MOST_WORKFLOWS:]:
        counts = Counter(workflow.status for workflow in rest)
        yield ""
        states = listing([f"{count} {status}" for status, count in counts.items()])
        yield safe(f"{plural(len(rest), 'smaller workflow')}: {states}. --json lists them.")


def render_incident(incident: IncidentReport) -> Iterator[RenderableType]:
    cause, *others = incident.causes
    cleared = {(each.component, each.kind) for each in incident.cleared}
    others = [each for each in others if (each.component, each.kind) not in cleared]
    style = COLOURS[incident.severity] if incident.is_open else "bold"
    yield safe(f"Incident {incident.id}", style) + safe(
        f" in {incident.workflow}: {incident.state}, {incident.severity}"
    )
    yield ""
    yield fields(
        [
            (
                "Root cause" if cause.confidence >= 0.7 else "First suspect",
                safe(words.component(cause), "bold") + safe(f", {words.sureness(cause)}"),
            ),
            ("Other suspects", ", ".join(f"{words.component(each)} ({each.confidence:.2f})" for each in others)),
            ("What happened", incident.summary),
            ("Since", words.since(incident)),
            ("Affects", words.affected(cause.segment) if cause.segment else None),
            ("Impact", words.impact(incident.impact) if incident.impact else None),
            ("Victims", ", ".join(incident.victims)),
            ("Accepted", incident.accepted_because),
            ("Accepted", lines(safe(each.words) for each in incident.hypotheses if each.state == "accepted")),
            ("Replays", lines(safe(f"{each.summary} See {each.record}.") for each in incident.replays[-3:])),
            ("Fixes", lines(safe(words.fix_state(each), width=900) for each in incident.fixes[-6:])),
        ]
    )
    yield ""
    yield _evidence(incident.evidence[:_MOST_EVIDENCE], "Evidence: where")
    if not incident.is_open:
        return
    if incident.quotes:
        yield ""
        yield _quotes(incident.quotes)
    if incident.routing:
        yield ""
        yield _routing(incident.routing)
    yield ""
    differences = (safe(words.difference(each)) for each in incident.other_differences[:4])
    yield fields(
        [
            ("In common", lines(safe(words.group(each)) for each in incident.groups)),
            ("Also different", lines(differences)),
            ("Errors", _errors(incident.errors)),
            ("Changes nearby", _changes(incident.changes) or "none seen in the traces"),
            ("Not at fault", lines(safe(f"{each.component}: {each.why}") for each in incident.cleared[:8])),
            ("Runs before", lines(map(safe, incident.examples["before"][:2]))),
            ("Runs since", lines(map(safe, incident.examples["after"][:2]))),
            ("To be sure, add", lines(map(safe, incident.would_settle))),
            ("Next step", safe(incident.next_step, "bold", 2000)),
        ]
    )
    yield from _links(incident)


def _links(incident: IncidentReport) -> Iterator[RenderableType]:
    """Each on a line that is never wrapped, so that it can be clicked."""
    for side, title in (("before", "A run before"), ("after", "A run since")):
        if link := next(filter(None, map(incident.example_links.get, incident.examples[side])), None):
            yield Segments([Segment(f"  {title + ':':<13} {safe(link, width=2000).plain}\n")])


def _evidence(evidence: Sequence[Evidence], title: str) -> RenderableType:
    def cell(parts: tuple[str, str]) -> Text:
        return safe(parts[0]) + safe(f" ({parts[1]})" if parts[1] else "", "dim")

    rows = (
        (e.where, e.what, cell(words.estimate(e.before, e.unit)), cell(words.estimate(e.after, e.unit)))
        for e in evidence
    )
    return table([title, "What", "Before (likely range)", "Since (likely range)"], rows)


def _quotes(quotes: Quotes) -> RenderableType:
    rows: list[tuple[str, RenderableType | None]] = [("What was said", quotes.finding)]
    for when, side in (("Since", quotes.since), ("Before", quotes.before)):
        for quote in side:
            rows += [
                (f"{when}, run", quote.run),
                ("  Input", marked(quote.input, quote.input_marks)),
                ("  Output", marked(quote.output, quote.output_marks)),
            ]
    return fields(rows)


def _routing(routing: Routing) -> RenderableType:
    sides = (routing.before, routing.after)
    taken = sorted({route for side in sides for row in side.values() for route in row})[:8]
    rows = (
        (truth, *(" → ".join(str(side.get(truth, {}).get(route, 0)) for side in sides if side) for route in taken))
        for truth in sorted({*routing.before, *routing.after})[:12]
    )
    return table([f"True route, against where {routing.router} sent it", *(f">{route}" for route in taken)], rows)


def _errors(errors: Sequence[ErrorCount]) -> Text:
    def line(error: ErrorCount) -> Text:
        likely = words.estimate(error.runs, "share")[1]
        count = f"{error.count:,} of {plural(error.runs.n, 'run')} ({likely})"
        return safe(f"{count}  {error.component or 'whole run'}: {error.message}", width=220)

    return lines(map(line, errors))


def _changes(changes: Sequence[ChangeSeen]) -> Text:
    parts = []
    for change in changes:
        parts.append(safe(words.change(change)))
        parts += [
            safe(f"  {line[0]} {line[1:]}", {"+": "green", "-": "red"}.get(line[0], "dim"), 240)
            for line in change.diff[:12]
        ]
    return lines(parts)


def _workflow(workflow: WorkflowReport, report: Report) -> Iterator[RenderableType]:
    yield safe(f"Workflow {workflow.name}: ", "bold") + safe(workflow.status, COLOURS[workflow.status])
    baseline, states = (
        workflow.baseline,
        Counter(metric.state.replace("no_data", "lack data") for metric in workflow.metrics),
    )
    learnt = f"{plural(baseline.runs, 'run')}, {baseline.start[:10]} to {baseline.end[:10]}" if baseline else None
    cost = words.estimate(workflow.cost_per_successful_run, "usd") if workflow.cost_per_successful_run else None
    deploys = [each for each in report.deploys if each.workflow == workflow.name]
    rows: list[tuple[str, RenderableType | None]] = [
        ("No verdict", workflow.lacking),
        (
            "Baseline",
            learnt and learnt + (", provisional until it has 14 days" if baseline and baseline.provisional else ""),
        ),
        (
            "Judged",
            f"{plural(workflow.runs_judged, 'run')} up to {words.moment(workflow.end)}"
            if workflow.runs_judged
            else None,
        ),
        ("Metrics", listing([f"{count} {state}" for state, count in states.most_common()])),
        (
            "Cost",
            cost
            and f"{words.level(workflow.cost_per_successful_run, 'usd')} per successful run"
            + (f" (likely {cost[1]})" if cost[1] else ""),
        ),
        ("Last deploy", words.deploy_line(deploys[-1]) if deploys else None),
        ("Notices", lines(safe(notice.text) for notice in report.notices if notice.workflow == workflow.name)),
    ]
    if workflow.lacking:
        rows += [
            ("Commonest errors", _errors(workflow.errors) or "none"),
            ("Scores", lines(safe(words.score(each)) for each in workflow.scores[:8])),
            ("Changes seen", _changes(workflow.changes[-8:]) or "none"),
        ]
    yield fields(rows)
    if waiting := [breach for breach in report.breaches if breach.workflow == workflow.name]:
        yield ""
        yield _evidence([breach.evidence for breach in waiting[:_MOST_EVIDENCE]], "Awaiting a cause: where")
    if workflow.lacking and workflow.agents:
        costliest = max(workflow.agents, key=lambda agent: agent.mean_cost_usd or 0)
        slowest = sorted(workflow.agents, key=lambda agent: -agent.median_seconds)[:9]
        uses = (
            (
                agent.agent,
                f"{agent.runs:,}",
                words.amount(agent.median_seconds, "seconds"),
                words.amount(agent.p95_seconds, "seconds") if agent.runs >= 20 else "too few",
                words.amount(agent.mean_cost_usd, "usd"),
                "costliest" if agent is costliest and agent.mean_cost_usd and len(slowest) > 1 else "",
            )
            for agent in (*slowest, *[costliest] * (costliest not in slowest))
        )
        yield ""
        yield table(["Agents, slowest first", ">Runs", ">Typical time", ">Slowest 5%", ">Cost per run", ""], uses)
