"""Shows the overview, the deploys, and how to connect an app."""

from dataclasses import dataclass
from typing import Final, NamedTuple, get_args

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.live.profiles import Outline
from whobroke.model.clock import DAY, parse_time
from whobroke.model.problem import ProblemKind
from whobroke.model.verdict import WorkflowReport
from whobroke.monitor.baseline import FULL_DAYS, MIN_RUNS
from whobroke.report.recipes import CONNECTING, EXPORTER
from whobroke.server.pages.fields import Fields
from whobroke.server.pages.site import Site
from whobroke.store import problems, profiles, runs
from whobroke.verdict.workflows import MIN_JUDGED

_DRAWN: Final = 6
"""Further workflows are only listed."""
_MOST_DEPLOYS: Final = 200
_WORST_FIRST: Final = ("critical", "degraded", "nominal", "unknown")


class Milestone(NamedTuple):
    what: str
    reached: float
    needed: int
    unit: str


@dataclass
class OverviewPages:
    site: Site

    @property
    def routes(self) -> list[Route]:
        views = {"/": self._overview, "/connect": self._connect, "/deploys": self._deploys}
        return [self.site.get(path, view, self._news) for path, view in views.items()]

    def _news(self, request: Request) -> object:
        stored = self.site.facts("spans", "revision", "judged_at", "gauged", "rule_states")(request)
        return stored, problems.length(self.site.store), self._refused()

    def _refused(self) -> dict[str, int]:
        """Only what senders were told."""
        tally = dict(self.site.receiver.tally)
        return {name.removeprefix("sender "): count for name, count in tally.items() if name.startswith("sender ")}

    def _overview(self, request: Request, query: Fields) -> Response:
        answers, store = self.site.answers, self.site.store
        stats, report, cases = answers.stats(), answers.verdict(), problems.open_cases(store)
        if not (report.workflows or stats["runs"] or cases or runs.rebuilding(store)):
            return self._connect(request, query)
        # An incident that someone has just closed is still open in the last verdict.
        settled = {each.id for each in report.incidents if each.is_open} - {case.id for case in cases}
        unsure = {each.workflow for each in report.incidents if each.id in settled}
        report = replace(
            report,
            incidents=[each for each in report.incidents if each.id not in settled],
            workflows=[replace(each, status="unknown") if each.name in unsure else each for each in report.workflows],
        )
        workflows = sorted(report.workflows, key=lambda each: _WORST_FIRST.index(each.status))
        return self.site.show(
            request,
            "overview.html",
            report=report,
            stats=stats,
            settled=settled,
            cases=sorted(cases, key=lambda case: (case.seen.severity, not case.seen.pages, -case.opened)),
            drawn=[(each, profiles.find(store, Outline, each.name), milestones(each)) for each in workflows[:_DRAWN]],
            listed=workflows[_DRAWN:],
            notices=[n for n in report.notices if not n.workflow and n.kind not in ("gauge", *get_args(ProblemKind))],
            **answers.rules(),
        )

    def _deploys(self, request: Request, _: Fields) -> Response:
        deploys = sorted(self.site.answers.verdict().deploys, key=lambda each: each.time, reverse=True)
        return self.site.show(request, "deploys.html", deploys=deploys[:_MOST_DEPLOYS])

    def _connect(self, request: Request, _: Fields) -> Response:
        site = self.site
        return site.show(
            request,
            "connect.html",
            stats=site.answers.stats(),
            rejected=site.receiver.tally["rejected"],
            refused=self._refused(),
            wrong_path=site.receiver.wrong_path,
            endpoint=site.settings.alerts.link or f"http://{request.headers.get('host', '')}",
            needs_token=bool(site.access.token),
            exporter=EXPORTER,
            frameworks=CONNECTING,
        )


def milestones(workflow: WorkflowReport) -> list[Milestone]:
    """None once the baseline is complete and there is a verdict."""
    baseline, days = workflow.baseline, (parse_time(workflow.end) - parse_time(workflow.start)) / DAY
    if baseline and not baseline.provisional and workflow.runs_judged >= MIN_JUDGED:
        return []
    found = [Milestone("Runs for a first baseline", workflow.runs, MIN_RUNS, "runs")] * (not baseline)
    found += [Milestone("Time for a first baseline", days, 2, "days")] * (not baseline)
    found += [Milestone("Runs to judge against it", workflow.runs_judged, MIN_JUDGED, "runs")]
    return found + [Milestone("Time for a complete one", days, FULL_DAYS, "days")] * (
        not baseline or baseline.provisional
    )
