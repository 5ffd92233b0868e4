"""Pulls runs and feedback from LangSmith's API, by version 2 or by version 1 on servers before 0.16."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

import httpx2

from whobroke.ingest.formats import langsmith
from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.source import Source
from whobroke.ingest.jsontext import as_object
from whobroke.model.clock import DAY, parse_time
from whobroke.model.errors import InputError
from whobroke.model.pulling import Window
from whobroke.model.telemetry import Remark, Span, Telemetry
from whobroke.sources.client import Client, PageSize, RefusalError, Waiting, address_in, variable
from whobroke.sources.tool import Conversations, Held, Page, Tool, moment, segment, spans_page

_FIELDS: Final = (
    *("id", "name", "run_type", "start_time", "end_time", "trace_id", "dotted_order", "parent_run_ids", "error"),
    *("inputs", "outputs", "extra", "tags", "prompt_tokens", "completion_tokens", "total_tokens", "total_cost"),
    "prompt_token_details",
)
_FEEDBACK_PAGE: Final = 100
_PADDING: Final = "0" * 16
"""Of the run id that LangSmith makes from an OpenTelemetry span id."""


class Langsmith(Tool):
    name = "LangSmith"

    def __init__(self, environment: Mapping[str, str], project: str | None, waiting: Waiting) -> None:
        def setting(*names: str) -> tuple[str, str]:
            return variable(environment, *(f"{maker}_{name}" for name in names for maker in ("LANGSMITH", "LANGCHAIN")))

        (url_from, url), (key_from, key), workspace = (
            setting("ENDPOINT"),
            setting("API_KEY"),
            setting("WORKSPACE_ID")[1],
        )
        if not key:
            raise InputError(key_from, "is not set", "Set it as for LangSmith's SDK, with LANGSMITH_PROJECT.")
        profile = _profile(environment)
        url = str(url or profile.get("api_url") or "https://api.smith.langchain.com").rstrip("/")
        if url == str(profile.get("api_url") or url).rstrip("/"):
            workspace = workspace or str(profile.get("workspace_id") or "")
        root = re.sub(r"/api(?:/v1)?$", "", url)
        self._old = url[len(root) :]
        """Where the routes of version 1 are."""
        headers = {"x-api-key": key} | ({"x-tenant-id": workspace} if workspace else {})
        address = address_in(url_from, root)
        self.client = Client(self.name, address, waiting, url_from=url_from, keys_from=key_from, headers=headers)
        self.project = project or setting("PROJECT", "SESSION")[1] or "default"
        self._version, self._size, self._old_size = 2, PageSize("page_size", 1000), PageSize("limit", 100)
        self._threads = Conversations(self._turns)

    def connect(self) -> None:
        try:
            found = self.client.ask(f"{self._old}/sessions", {"name": self.project, "limit": 1})
        except RefusalError as error:
            if error.status != 403:
                raise
            cause = "the key is wrong, or is not for this workspace (HTTP 403)"  # Its answer to an unknown key.
            remedy = "Check LANGSMITH_API_KEY, the region in LANGSMITH_ENDPOINT, and LANGSMITH_WORKSPACE_ID."
            raise RefusalError(error.place, cause, remedy, 401) from None
        if not found:
            others = self.client.ask(f"{self._old}/sessions", {"reference_free": True, "limit": 20})
            raise self.no_project("project", (row["name"] for row in others), "LANGSMITH_PROJECT")
        self.project_id, site = found[0]["id"], httpx2.URL(self.client.address)
        if site.host.endswith(".smith.langchain.com"):
            site = site.copy_with(host=site.host.replace("api.", ""))
        tenant = segment(found[0].get("tenant_id") or "-")
        self.link = f"{str(site).rstrip('/')}/o/{tenant}/projects/p/{segment(self.project_id)}/r/{{trace_id}}"

    def spans(self, window: Window, source: Source) -> Page:
        rows, after = self._runs(window)
        items, ids = spans_page(rows, lambda row: _as_sent(row, source), lambda row: row["trace_id"], source)
        return Page(items, after, ids)

    def _runs(self, window: Window) -> tuple[list[Any], str | None]:
        """The paces are the published limits: 300 requests in 10 s, and in version 1, 10, or 3 for over 7 days."""
        low, high = moment(window.low), moment(window.high)
        if self._version == 2:
            query = {"project_ids": [self.project_id], "min_start_time": low, "max_start_time": high}
            more = {"selects": [name.upper() for name in (*_FIELDS, "metadata")], "cursor": window.cursor}
            try:
                body = self.client.ask("/api/v2/runs/query", query | more, post=True, size=self._size, apart=1 / 30)
                return body["items"], body.get("next_cursor")
            except RefusalError as error:
                if not error.no_such_route:
                    raise
                self._version = 1
        asked = {
            "session": [self.project_id],
            "start_time": low,
            "end_time": high,  # It sets the tier of the rate limit, and the filter is what bounds the runs' starts.
            "filter": f'lt(start_time, "{high}")',
            "select": _FIELDS,
            "cursor": window.cursor,
        }
        apart = 1 if window.high - window.low <= 7 * DAY else 10 / 3
        body = self.client.ask(f"{self._old}/runs/query", asked, post=True, size=self._old_size, apart=apart)
        return body["runs"], (body.get("cursors") or {}).get("next")

    def scores(self, window: Window, source: Source, held: Held) -> Page:
        offset = int(window.cursor or 0)
        query = {
            "session": self.project_id,
            "min_created_at": moment(window.low),
            "max_created_at": moment(window.high),
        }
        rows = self.client.ask(f"{self._old}/feedback", query | {"offset": offset, "limit": _FEEDBACK_PAGE}, apart=0.03)
        ids = held.own_ids([str(row.get("trace_id")) for row in rows])

        def read(row: dict[str, Any]) -> Iterator[Remark]:
            if not row.get("run_id"):
                if not (thread := row.get("feedback_thread_id")):
                    source.skip(f"the feedback {row.get('key')!r:.80} is about the whole project, and not about a run")
                    return
                if not (turn := self._threads.scored_turn(thread, parse_time(row["created_at"]), source)):
                    return
                row = row | {"run_id": turn, "trace_id": turn}
                ids.update(held.own_ids([turn]))
            score = langsmith.feedback(row)
            score.trace_id = ids.get(str(row.get("trace_id")), score.trace_id)
            score.span_id = score.span_id.removeprefix(_PADDING)
            yield score

        return Page(list(source.each(rows, read)), str(offset + len(rows)) if len(rows) >= _FEEDBACK_PAGE else None)

    def _turns(self, thread: str, until: int) -> Iterator[tuple[int, str]]:
        cursor, seen = None, set[str | None]()
        while cursor not in seen:
            seen.add(cursor)
            rows, cursor = self._thread_page(thread, until, cursor)
            yield from ((parse_time(row["start_time"]), row["trace_id"]) for row in rows)

    def _thread_page(self, thread: str, until: int, cursor: str | None) -> tuple[list[Any], str | None]:
        if self._version == 2:
            query = {"project_id": self.project_id, "selects": "START_TIME", "page_size": 100, "cursor": cursor}
            try:
                body = self.client.ask(f"/api/v2/threads/{segment(thread)}/traces", query, apart=1 / 30)
                return body["items"], body.get("next_cursor") or None
            except RefusalError as error:
                if not error.no_such_route:
                    raise
        asked = {
            "session": [self.project_id],
            "start_time": moment(until - 7 * DAY),  # A longer time has a far lower rate limit.
            "filter": f"eq(thread_id, {json.dumps(thread)})",
            "is_root": True,
            "select": ["trace_id", "start_time"],
            "cursor": cursor,
        }
        body = self.client.ask(f"{self._old}/runs/query", asked | {"end_time": moment(until)}, post=True, apart=1)
        return body["runs"], (body.get("cursors") or {}).get("next") or None


def _profile(environment: Mapping[str, str]) -> dict[str, Any]:
    """The SDK's chosen profile. If it were missed, the key for the server that it names would go to the cloud."""
    path = Path(variable(environment, "LANGSMITH_CONFIG_FILE")[1] or "~/.langsmith/config.json")
    try:
        config = as_object(path.expanduser().read_text(encoding="utf-8", errors="replace"))
    except (OSError, RuntimeError):  # There is no such file, or no home folder.
        return {}
    name = variable(environment, "LANGSMITH_PROFILE")[1] or str(config.get("current_profile") or "default")
    return as_object(as_object(config.get("profiles")).get(name))


def _as_sent(row: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    """A run that LangSmith took over OTLP gets its first ids back, so that it counts once if it also comes to us."""
    metadata = as_object(row.get("metadata") or as_object(row.get("extra")).get("metadata"))
    for span in langsmith.read_document(row | {"feedback_stats": None}, source):
        assert type(span) is Span
        span.trace_id = normal_id(metadata.get("OTEL_TRACE_ID")) or span.trace_id
        span.span_id, span.parent_id = span.span_id.removeprefix(_PADDING), span.parent_id.removeprefix(_PADDING)
        yield span
