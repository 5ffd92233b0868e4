"""Pulls from Phoenix's REST API.

It lists annotations only by span or trace id, so those come from what has been stored.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Final
from urllib.parse import unquote

from whobroke.ingest.formats import phoenix
from whobroke.ingest.formats.source import Source
from whobroke.model.pulling import Window
from whobroke.model.telemetry import Telemetry
from whobroke.sources.client import Client, PageSize, RefusalError, Waiting, address_in, variable
from whobroke.sources.tool import Held, Page, Tool, moment, segment, spans_page

_IDS: Final = 150
"""In one request, so that its address stays under the 8 KB that proxies allow."""
_ADDRESSES: Final = ("PHOENIX_ENDPOINT", "PHOENIX_COLLECTOR_ENDPOINT", "PHOENIX_BASE_URL", "PHOENIX_HOST")


class Phoenix(Tool):
    name = "Phoenix"

    def __init__(self, environment: Mapping[str, str], project: str | None, waiting: Waiting) -> None:
        name, url = variable(environment, *_ADDRESSES)
        if not url or (name == "PHOENIX_HOST" and "://" not in url):
            host = "127.0.0.1" if url in ("", "0.0.0.0") else url
            url = f"http://{host}" + f":{environment.get('PHOENIX_PORT') or 6006}" * (":" not in host)
        pairs = (pair.partition("=") for pair in environment.get("PHOENIX_CLIENT_HEADERS", "").split(","))
        headers = {unquote(key).strip().lower(): unquote(value).strip() for key, _, value in pairs if value}
        if key := variable(environment, "PHOENIX_API_KEY")[1]:
            headers.setdefault("authorization", f"Bearer {key}")
        address = address_in(name, re.sub(r"/v1/traces/?$", "", url))
        self.client = Client(self.name, address, waiting, url_from=name, keys_from="PHOENIX_API_KEY", headers=headers)
        self.project = project or variable(environment, "PHOENIX_PROJECT", "PHOENIX_PROJECT_NAME")[1] or "default"
        self.link = f"{self.client.address}/redirects/traces/{{trace_id}}"
        self._size = PageSize("limit", 1000)

    def connect(self) -> None:
        """From the list, since a name with a slash cannot stand in a path."""
        projects = {row["name"]: row["id"] for row in self._all("/v1/projects", {"limit": 100})}
        self.project_id = projects.get(self.project) or self.project * (self.project in projects.values())
        if not self.project_id:
            raise self.no_project("project", projects, "PHOENIX_PROJECT")

    def spans(self, window: Window, source: Source) -> Page:
        query = {"start_time": moment(window.low), "end_time": moment(window.high), "cursor": window.cursor}
        body = self.client.ask(self._path("spans"), query, size=self._size)
        items, ids = spans_page(
            body["data"], lambda row: phoenix.read_document(row, source), lambda row: row["context"]["trace_id"], source
        )
        return Page(items, body.get("next_cursor"), ids)

    def scores(self, window: Window, source: Source, held: Held) -> Page:
        traces, after = held.spans(window.low, window.high, window.cursor or "", 10 * _IDS)
        trace_of = {span: trace for trace, spans in traces.items() for span in spans}

        def read(row: dict[str, Any]) -> list[Telemetry]:
            span = row.get("span_id") or ""
            return [phoenix.annotation(row, trace_of[span] if span else row["trace_id"], span)]

        rows = [*self._annotations("span", list(trace_of)), *self._annotations("trace", list(traces))]
        return Page(list(source.each((row for row in rows if row.get("name") != "note"), read)), after)

    def _annotations(self, of: str, ids: list[str]) -> Iterator[Any]:
        for at in range(0, len(ids), _IDS):
            try:
                yield from self._all(self._path(f"{of}_annotations"), {f"{of}_ids": ids[at : at + _IDS], "limit": 1000})
            except RefusalError as error:
                if not error.no_such_route:  # That is also its answer when it no longer has any of them.
                    raise

    def _all(self, path: str, query: dict[str, Any]) -> Iterator[Any]:
        while True:
            body = self.client.ask(path, query)
            yield from body["data"]
            if body.get("next_cursor") in (None, "", query.get("cursor")):
                return
            query = query | {"cursor": body["next_cursor"]}

    def _path(self, what: str) -> str:
        return f"/v1/projects/{segment(self.project_id)}/{what}"
