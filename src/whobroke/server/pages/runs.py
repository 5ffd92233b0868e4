"""Shows the list of runs, whose filters are all in its address."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Final, NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.ingest.formats.ids import normal_id
from whobroke.live.profiles import Outline
from whobroke.measure.facets import can_mark
from whobroke.model.clock import LATEST
from whobroke.model.errors import InputError
from whobroke.model.findings import known_kind
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.queries.api import run_cursor
from whobroke.queries.search import PARTIES, STATUSES, Found, FoundRun, Search
from whobroke.server.pages.fields import Fields
from whobroke.server.pages.links import address, link
from whobroke.server.pages.site import Site, then
from whobroke.signals.cost import Totals, totals
from whobroke.signals.declaration import signals
from whobroke.store import profiles, runs, traces

_PAGE: Final = 50
_SINGLE: Final = ("text", "workflow", "status", "tool", "model", "score", "signal", *PARTIES)
_FILTERS: Final = (*_SINGLE, "since", "until", "agent", "label", "finding", "version", "topic")
_SUGGESTED: Final = 200


class ListedRun(NamedTuple):
    run: Run
    asked: str
    match: str
    used: Totals
    findings: list[str]


def rows_of(found: Iterable[FoundRun], settings: Settings) -> list[ListedRun]:
    return [
        ListedRun(
            *each, totals(each.run, settings.prices), list(dict.fromkeys(f.kind for f in each.run.findings or ()))
        )
        for each in found
    ]


@dataclass
class RunList:
    site: Site

    @property
    def routes(self) -> list[Route]:
        return [self.site.get("/runs", self._list, self._news)]

    def _news(self, request: Request) -> object:
        """A search for words reads its runs whole, which is too dear to repeat unasked."""
        return None if {"text", "topic"} & set(request.query_params) else self.site.store.fact("revision") or 0

    def _list(self, request: Request, query: Fields) -> Response:
        site, problem = self.site, None
        if len(text := query.text("text")) >= 16 and traces.named(site.store, [name := normal_id(text) or text]):
            return then(link("trace", name))
        try:
            limit = min(query.number("limit") or _PAGE, 10 * _PAGE)
            search, cursor = self._search(query), query.exact("cursor")
            found, marks = (
                search.page(site.selection, run_cursor(cursor), limit),
                [w for p in search.phrases for w in p],
            )
            count = search.count(site.selection) if found.next or cursor else len(found.runs)
        except InputError as error:
            found, marks, count, problem = Found([], None), [], 0, error
        chosen = {name: query.every(name) for name in _FILTERS}
        page = site.show(
            request,
            "runs.html",
            problem=problem,
            found=found,
            marks=marks,
            count=count,
            signals={
                each.name: each.label.replace("{}", "").strip(" `()") for each in signals().values() if can_mark(each)
            },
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
        """A slip in a filter's name is refused. Other parameters are ignored, since chat tools add their own."""
        for name in {name for name, _ in query.pairs} - set(_FILTERS):
            for close in get_close_matches(name.lower(), _FILTERS, 1, 0.75):
                raise InputError(name[:60], "this is not a filter", f"Did you mean {close!r}?")
        texts = {name: query.text(name) for name in _SINGLE}
        texts["text"] = f"{texts['text']} {query.text('topic')}".strip()
        finding, since, until = query.text("finding"), query.time("since") or 0, query.time("until") or LATEST
        if since >= until:
            raise InputError("since", "this is later than “Before”", "Swap them, or leave one out.")
        return Search(
            **texts,
            since=since,
            until=until,
            agents=query.every("agent"),
            labels=[*query.every("label"), *(f"version = {each}" for each in query.every("version"))],
            finding=finding and known_kind(finding, ["any", *self.site.settings.findings.kinds], "finding"),
        )

    def _suggestions(self) -> dict[str, list[str]]:
        workflows = runs.workflows(self.site.store, _SUGGESTED)
        outlines = [each for name in workflows[:10] if (each := profiles.find(self.site.store, Outline, name))]
        found = {
            "agents": (name for each in outlines for name in each.checkup.agents),
            "tools": (name for each in outlines for name in each.checkup.tools),
            "models": (name for each in outlines for name in each.checkup.models),
            "labels": (f"{k} = {v}" for each in outlines for k, values in each.labels.items() for v in values),
            "scores": (name + test for each in outlines for name in each.checkup.scores for test in ("", " < 1")),
        }
        return {"workflows": workflows} | {name: sorted(set(values))[:_SUGGESTED] for name, values in found.items()}
