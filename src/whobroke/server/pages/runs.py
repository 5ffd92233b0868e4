"""The list of runs, whose filters are all in its address."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.ingest.formats.ids import normal_id
from whobroke.live.profiles import Outline
from whobroke.model.clock import LATEST
from whobroke.model.errors import InputError
from whobroke.model.findings import known_kind
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.queries.api import run_cursor
from whobroke.queries.search import STATUSES, Found, Search
from whobroke.server.pages.fields import Fields
from whobroke.server.pages.links import address, link
from whobroke.server.pages.site import Site, then
from whobroke.signals.cost import Totals, totals
from whobroke.store import profiles, runs, traces

_PAGE: Final = 50
_FILTERS: Final = (
    "text",
    "since",
    "until",
    "workflow",
    "status",
    "agent",
    "tool",
    "model",
    "label",
    "finding",
    "score",
)
_SUGGESTED: Final = 200


class ListedRun(NamedTuple):
    run: Run
    used: Totals
    findings: list[str]


def rows_of(found: Iterable[Run], settings: Settings) -> list[ListedRun]:
    return [
        ListedRun(run, totals(run, settings.prices), list(dict.fromkeys(each.kind for each in run.findings or ())))
        for run in found
    ]


@dataclass
class RunList:
    site: Site

    @property
    def routes(self) -> list[Route]:
        return [self.site.get("/runs", self._list, self._news)]

    def _news(self, request: Request) -> object:
        """A search for text is too dear to repeat unasked."""
        return None if request.query_params.get("text") else self.site.store.fact("revision") or 0

    def _list(self, request: Request, query: Fields) -> Response:
        site, problem = self.site, None
        if len(text := query.text("text")) >= 16 and traces.named(site.store, [name := normal_id(text) or text]):
            return then(link("trace", name))
        try:
            limit = min(query.number("limit") or _PAGE, 10 * _PAGE)
            found = self._search(query).page(site.store, run_cursor(query.exact("cursor")), limit)
        except InputError as error:
            found, problem = Found([], None, 0, gave_up=False), error
        chosen = {name: query.every(name) for name in _FILTERS}
        page = site.show(
            request,
            "runs.html",
            problem=problem,
            found=found,
            rows=rows_of(found.runs, site.settings),
            chosen=chosen,
            older=found.next and address("/runs", **chosen, cursor="{}-{}".format(*found.next)),
            newest=query.exact("cursor") and address("/runs", **chosen),
            waiting=runs.backlog(site.store),
            statuses=STATUSES,
            kinds=["any", *site.settings.findings.kinds],
            **self._suggestions(),
        )
        page.status_code = 400 if problem else 200
        return page

    def _search(self, query: Fields) -> Search:
        for name in {name for name, _ in query.pairs} - {*_FILTERS, "cursor", "limit"}:
            raise InputError(name[:60], "is not a filter", f"There are {', '.join(_FILTERS)}.")
        finding, since, until = query.text("finding"), query.time("since") or 0, query.time("until") or LATEST
        if since >= until:
            raise InputError("since", "is not before `until`", "Swap them, or leave one out.")
        return Search(
            **{name: query.text(name) for name in ("workflow", "status", "tool", "model", "score", "text")},
            since=since,
            until=until,
            agents=query.every("agent"),
            labels=query.every("label"),
            finding=finding and known_kind(finding, ["any", *self.site.settings.findings.kinds], "finding"),
        )

    def _suggestions(self) -> dict[str, list[str]]:
        workflows = runs.workflows(self.site.store, _SUGGESTED)
        outlines = [each for name in workflows[:10] if (each := profiles.find(self.site.store, Outline, name))]
        found = {
            "agents": (name for each in outlines for name in each.checkup.agents),
            "labels": (f"{k} = {v}" for each in outlines for k, values in each.labels.items() for v in values),
            "scores": (name + test for each in outlines for name in each.checkup.scores for test in ("", " < 1")),
        }
        return {"workflows": workflows} | {name: sorted(set(values))[:_SUGGESTED] for name, values in found.items()}
