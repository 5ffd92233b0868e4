"""Records each incident when it opens, and revises it under the same id."""

from typing import Final

from msgspec.structs import replace

from whobroke.engine.accepting import acceptance
from whobroke.live import lifecycle
from whobroke.live.tracker import Tracker
from whobroke.model.clock import DAY, parse_time
from whobroke.model.problem import Problem, Tracked
from whobroke.model.verdict import IncidentReport, Report
from whobroke.report.problems import incident_problem
from whobroke.store import engines, problems
from whobroke.store.database import Store
from whobroke.verdict.check import Judgement
from whobroke.verdict.incidents import Described

_IN_A_REPORT: Final = 50
"""A store's report has so many of its latest closed incidents."""


def stored_incidents(store: Store) -> list[Described]:
    """The latest that were resolved or accepted."""
    found = []
    for _, case in problems.page(store, True, False, None, _IN_A_REPORT):
        if (
            case.outcome != "withdrawn"
            and (report := problems.report_of(store, case.id))
            and not report.incidents[0].is_open
        ):
            charts = {name: chart for (_, name), chart in report.charts.items()}
            found.append(Described(report.incidents[0], charts, next(iter(report.shapes.values()), [])))
            found[-1].report.id = case.id
    return found


def record_incidents(tracker: Tracker, judged: Judgement, now: int) -> None:
    """Call it within `store.writing()`."""
    store, report = tracker.store, judged.report
    workflows, trimmed = {each.name: each for each in report.workflows}, engines.pinned(store)
    offers = {
        incident.id: acceptance(incident, engine.workflow, max(engine.progress.judged, engine.progress.watched), "")
        for engine in judged.engines
        for incident in (*engine.forgotten, *engine.state.incidents)
    }

    def cut_off(case: Tracked) -> bool:
        """Whether retention has taken the runs from before the onset."""
        name = case.seen.workflows[0]
        return name in trimmed and (name not in workflows or parse_time(workflows[name].start) > case.seen.since - DAY)

    found = {name: incident_problem(each.report, offers[name]) for name, each in judged.described.items()}
    _join_outages(tracker, found, [each.report for each in judged.described.values()])
    for name, (incident, charts, shape) in judged.described.items():
        case, seen = problems.find(store, name), tracker.placed(found[name])
        alone: Report | None = replace(
            report,
            incidents=[incident],
            workflows=[workflows[incident.workflow]],
            breaches=[],
            notices=[],
            deploys=[],
            charts={(name, metric): chart for metric, chart in charts.items()},
            shapes={name: shape},
        )
        if (
            case and cut_off(case) and (earlier := problems.report_of(store, name))
        ):  # What was known then is better evidence.
            seen = replace(
                case.seen, **{each: getattr(seen, each) for each in ("key", "ended", "accepted", "acceptance")}
            )
            course = (
                "state",
                "closed_at",
                "accepted_because",
                "next_step",
                "fixes",
                "fixed_at",
                "replays",
                "hypotheses",
            )
            alone = replace(
                earlier, incidents=[replace(earlier.incidents[0], **{each: getattr(incident, each) for each in course})]
            )
        followed, entries = lifecycle.follow(case, seen, now)
        if case is None or case.closed is not None:  # The history tells of a fix after the opening, and before the end.
            tracker.file(followed, entries, now, alone)
            tracker.note_fixes(problems.find(store, followed.id) or followed, incident, now)
        else:
            tracker.file(replace(followed, noted=tracker.note_fixes(case, incident, now).noted), entries, now, alone)
    for incident in (each for each in report.incidents if each.id not in judged.described):
        if (incident.fixes or incident.replays) and (case := problems.find(store, incident.id)):
            tracker.note_fixes(case, incident, now)
    for case in (each for each in problems.open_cases(store, ["incident"]) if each.id not in judged.described):
        workflow = workflows.get(case.seen.workflows[0])
        if not cut_off(case):
            case, entry = lifecycle.close(
                case, "withdrawn", "With what is known now, this is no incident of its own.", now
            )
        elif workflow and workflow.status == "nominal":
            case, entry = lifecycle.close(case, "resolved", "The runs that are still kept are normal.", now)
        else:
            continue
        tracker.file(case, [entry], now)


def _join_outages(tracker: Tracker, found: dict[str, Problem], incidents: list[IncidentReport]) -> None:
    """Outages with the same error, or of the same tool or model, make one alert, whatever workflows they are in."""
    told = {case.id for case in problems.open_cases(tracker.store, ["incident"]) if case.routes}
    outages = [each for each in incidents if each.outage and each.is_open]
    outages.sort(key=lambda each: (not tracker.in_production(each.workflow), each.id not in told, each.detected_at))
    firsts: dict[object, str] = {}
    for each in outages:
        cause, own = each.causes[0], found[each.id]
        marks = [each.outage] * (each.outage != "an error") + [cause.component] * (cause.kind in ("tool", "model"))
        first = next((firsts[mark] for mark in marks if mark in firsts), each.id)
        firsts = dict.fromkeys(marks, first) | firsts
        if first != each.id:
            own.part_of, main = first, found[first]
            main.workflows = list(dict.fromkeys([*main.workflows, *own.workflows]))
            main.components = list(dict.fromkeys([*main.components, *own.components]))
            main.evidence.insert(
                1, f"Also {cause.kind} {cause.component} in {each.workflow}, as the incident {each.id}"
            )
