"""Pulls from Langfuse's public API, by cursor or by the numbered pages of older servers."""

from collections.abc import Iterator, Mapping
from typing import Any, Final

from whobroke.ingest.dialects.tables import FIELDS, METADATA_OBJECTS
from whobroke.ingest.formats import langfuse
from whobroke.ingest.formats.source import Source
from whobroke.ingest.jsontext import as_object
from whobroke.model.clock import parse_time
from whobroke.model.errors import InputError
from whobroke.model.pulling import Window
from whobroke.model.telemetry import Telemetry
from whobroke.sources.client import Client, PageSize, RefusalError, Waiting, address_in, variable
from whobroke.sources.tool import Conversations, Held, Page, Tool, moment, segment, spans_page

_GROUPS: Final = "core,basic,io,metadata,model,usage,prompt,trace_context"
_LONG: Final = [key for field in ("input", "output", "system", "tools", "parameters") for key in FIELDS[field]]
_IN_FULL: Final = ["attributes", "resourceAttributes", *(f"attributes.{key}" for key in (*_LONG, *METADATA_OBJECTS))]
"""The API promises whole values only for these metadata keys, although with `io` it gives all of them whole."""
_OLD_PAGE: Final = 100


class Langfuse(Tool):
    name = "Langfuse"

    def __init__(self, environment: Mapping[str, str], project: str | None, waiting: Waiting) -> None:
        keys = dict(variable(environment, name) for name in ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"))
        if missing := [name for name, value in keys.items() if not value]:
            remedy = "Set both keys as for Langfuse's SDK, and LANGFUSE_BASE_URL unless the project is in its EU cloud."
            raise InputError(missing[0], "is not set", remedy)
        # The last is the JavaScript SDK's. If it were missed, a private server's keys would go to the cloud.
        name, url = variable(environment, "LANGFUSE_BASE_URL", "LANGFUSE_HOST", "LANGFUSE_BASEURL")
        public, secret = keys.values()
        address = address_in(name, url or "https://cloud.langfuse.com")
        self.client = Client(
            self.name, address, waiting, url_from=name, keys_from=" and ".join(keys), auth=(public, secret)
        )
        self.project, self._size = project or "", PageSize("limit", 1000)
        self._old_spans = False
        self._score_routes = ["v3/scores", "v2/scores", "scores"]
        self._sessions = Conversations(self._turns)

    def connect(self) -> None:
        (found, *_) = self.client.ask("/api/public/projects")["data"]
        if self.project not in ("", found["name"], found["id"]):
            cause = f"the keys are those of the project {found['name']!r}, and not of {self.project!r}"
            raise RefusalError(self.client.place, cause, "Each project has its own keys.")
        self.project, self.project_id = found["name"], found["id"]
        self.link = f"{self.client.address}/project/{segment(found['id'])}/traces/{{trace_id}}"

    def spans(self, window: Window, source: Source) -> Page:
        if not self._old_spans:
            query = _times(window, "StartTime") | {"fields": _GROUPS, "expandMetadata": ",".join(_IN_FULL)}
            try:
                body = self.client.ask(
                    "/api/public/v2/observations", query | {"cursor": window.cursor}, size=self._size
                )
                return _page(body["data"], body["meta"].get("cursor"), source)
            except RefusalError as error:
                if not error.no_such_route:
                    raise
                self._old_spans = True
        route, _, number = (window.cursor or "observations 1").partition(" ")
        times = _times(window, "StartTime" if route == "observations" else "Timestamp")
        rows, after = self._numbered(route, times | ({"fields": "core,io"} if route == "traces" else {}), number)
        return _page(rows, f"{route} {after}" if after else "traces 1" if route == "observations" else None, source)

    def scores(self, window: Window, source: Source, held: Held) -> Page:
        route, times = self._score_routes[0], _times(window, "Timestamp")
        try:
            if route.startswith("v3"):
                query = times | {"fields": "subject", "limit": _OLD_PAGE, "cursor": window.cursor}
                body = self.client.ask(f"/api/public/{route}", query)
                rows, after = body["data"], body["meta"].get("cursor")
            else:
                rows, after = self._numbered(route, times, window.cursor or "1")
        except RefusalError as error:
            if not error.no_such_route or len(self._score_routes) == 1:
                raise
            del self._score_routes[0]
            return self.scores(window, source, held)

        def read(row: dict[str, Any]) -> Iterator[Telemetry]:
            subject = as_object(row.get("subject"))
            session = subject.get("id") if subject.get("kind") == "session" else row.get("sessionId")
            if not session or row.get("traceId"):
                yield from langfuse.read_score(row)
            elif turn := self._sessions.scored_turn(session, parse_time(row["timestamp"]), source):
                yield from langfuse.read_score(row | {"subject": {"kind": "trace", "id": turn}})

        return Page(list(source.each(rows, read)), after)

    def _turns(self, session: str, until: int) -> list[tuple[int, str]]:
        """Only the latest, which both routes list first."""
        query = {"sessionId": session, "fields": "core", "limit": _OLD_PAGE}
        if self._old_spans:
            rows = self.client.ask("/api/public/traces", query | {"toTimestamp": moment(until)})["data"]
            return [(parse_time(row["timestamp"]), row["id"]) for row in rows]
        cursor, seen = None, set[str | None]()
        while cursor not in seen:  # A page may be empty although more follow.
            seen.add(cursor)
            asked = query | {"toStartTime": moment(until), "cursor": cursor}
            body = self.client.ask("/api/public/v2/observations", asked)
            if body["data"]:
                break
            cursor = body["meta"].get("cursor") or None
        return [(parse_time(row["startTime"]), row["traceId"]) for row in body["data"]]

    def _numbered(self, route: str, query: dict[str, str], number: str) -> tuple[list[Any], str | None]:
        """Newest first, so rows that arrive meanwhile repeat some and hide none."""
        if not number.isdecimal() or " " in route:
            raise RefusalError(self.client.place, "its version has changed", "Run it again.", 400)
        body = self.client.ask(f"/api/public/{route}", query | {"page": number, "limit": _OLD_PAGE})
        return body["data"], str(int(number) + 1) if int(number) < body["meta"]["totalPages"] else None


def _times(window: Window, name: str) -> dict[str, str]:
    return {f"from{name}": moment(window.low), f"to{name}": moment(window.high)}


def _page(rows: Any, after: str | None, source: Source) -> Page:
    items, ids = spans_page(rows, langfuse.read_row, lambda row: row["traceId"], source)
    return Page(items, after, ids)
