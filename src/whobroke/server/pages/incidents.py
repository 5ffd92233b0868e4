"""Shows incidents and notices, in a list and one by one."""

import re
import time
from dataclasses import dataclass
from typing import Final, get_args

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.evals.recorded import case_line, cases_of, incident_runs, refuse_digests
from whobroke.live.links import links_to
from whobroke.model.change import FixKind
from whobroke.model.clock import LATEST
from whobroke.model.verdict import IncidentReport
from whobroke.queries.api import NotFoundError
from whobroke.queries.incident import standing
from whobroke.queries.run_detail import Opener
from whobroke.server.pages.comparing import RunComparison, compare
from whobroke.server.pages.fields import Fields
from whobroke.server.pages.run import LONG
from whobroke.server.pages.site import Site, download
from whobroke.store import problems
from whobroke.verdict.incidents import returned_as

_PAGE: Final = 50
_BY_COMMAND: Final = re.compile(
    r" (?:Record your change with|If this is meant, run) `whobroke .*|: `whobroke fix [\w ]+`"
)
"""What a next step says of commands, for which the page has buttons."""


@dataclass
class IncidentPages:
    site: Site
    opener: Opener

    @property
    def routes(self) -> list[Route]:
        get = self.site.get
        return [
            get("/incidents", self._list, self._news),
            get("/incidents/{id}", self._one, self._news),
            get("/incidents/{id}/runs", self._runs),
            get("/incidents/{id}/cases.jsonl", self._cases),
        ]

    def _incident(self, request: Request) -> IncidentReport:
        case = self.site.answers.case(request.path_params["id"])
        if (report := problems.report_of(self.site.store, case.id)) is None:
            raise NotFoundError(case.id, "is a notice, and has no failing runs", "Its page lists its examples.")
        return replace(report.incidents[0], id=case.id)

    def _runs(self, request: Request, _: Fields) -> Response:
        bad, healthy = incident_runs(incident := self._incident(request), self.site.selection, _PAGE)
        return self.site.show(request, "incident_runs.html", incident=incident, bad=bad, healthy=healthy)

    def _cases(self, request: Request, _: Fields) -> Response:
        refuse_digests(self.site.settings)
        bad, healthy = incident_runs(incident := self._incident(request), self.site.selection, 2 * _PAGE)
        lines = map(case_line, cases_of([*bad, *healthy], self.site.selection, incident=incident))
        return download("".join(lines), "cases.jsonl", "application/jsonl")

    def _news(self, request: Request) -> object:
        return self.site.facts("judged_at", "decided")(request), problems.length(self.site.store)

    def _list(self, request: Request, query: Fields) -> Response:
        store, before = self.site.store, query.number("before")
        closed = problems.page(store, None, False, before or LATEST, _PAGE + 1)
        return self.site.show(
            request,
            "incidents.html",
            open=[]
            if before
            else sorted(problems.open_cases(store), key=lambda case: (case.seen.severity, -case.opened)),
            closed=[case for _, case in closed[:_PAGE]],
            older=closed[_PAGE - 1][0] if len(closed) > _PAGE else None,
            later_page=bool(before),
        )

    def _one(self, request: Request, _: Fields) -> Response:
        site = self.site
        case = site.answers.case(request.path_params["id"])
        values = {
            "case": case,
            "history": problems.history(site.store, case.id)[-200:],
            "silenced": case.silenced_until > time.time_ns(),
        }
        if (report := standing(site.store, case, site.decisions, others := site.answers.verdict().incidents)) is None:
            links = links_to(case.seen.runs, site.answers.settings.trace_url, site.store)
            return site.show(request, "notice.html", run_links=links, **values)
        incident = report.incidents[0]
        return site.show(
            request,
            "incident.html",
            report=report,
            incident=replace(incident, next_step=_BY_COMMAND.sub("", incident.next_step)),
            beside=self._beside(incident),
            returned=returned_as(incident, others),
            kinds=get_args(FixKind),
            has_hook=bool(site.settings.fixes.rollback) and not site.files,
            **values,
        )

    def _beside(self, incident: IncidentReport) -> RunComparison | None:
        """The first example of each side that is still stored, and short enough to rebuild at once."""
        sides = []
        for ids in (incident.examples["after"], incident.examples["before"]):
            for name in ids:
                try:
                    family = self.site.answers.traces_of(name)
                except NotFoundError:
                    continue
                if sum(trace.spans for trace in family) <= LONG:
                    sides.append(self.opener.whole(family))
                    break
        return compare(sides[0], sides[1], self.site.settings, None) if len(sides) == 2 else None
