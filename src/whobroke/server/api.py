"""Serves version 1 of the JSON API."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.logs import score_remark
from whobroke.ingest.formats.source import Source
from whobroke.ingest.privacy import without_secrets
from whobroke.live.intake import Intake
from whobroke.live.tracker import ACTIONS, Tracker
from whobroke.model.change import Announcement
from whobroke.model.clock import time_argument, to_datetime
from whobroke.model.errors import InputError
from whobroke.model.problem import Gauge
from whobroke.model.run import Score
from whobroke.model.telemetry import Telemetry
from whobroke.queries.api import Answers, Json
from whobroke.report.jsonout import report_json, to_json
from whobroke.report.runs_json import run_json
from whobroke.server.bodies import Bodies
from whobroke.server.otlp_http import media_type
from whobroke.server.receiver import RefusedError

SENDING: Final = ("/api/v1/scores", "/api/v1/changes", "/api/v1/gauges")
_MAX_BODY: Final = 4 * 2**20
T = TypeVar("T")
Name = Annotated[str, Meta(min_length=1, max_length=200)]
Note = Annotated[str, Meta(min_length=1, max_length=2000)]
Number = Annotated[float, Meta(ge=-1e15, le=1e15)]
Time = str | int | float | None


class _Score(Struct, forbid_unknown_fields=True):
    name: Name
    trace_id: Name | None = None
    conversation_id: Name | None = None
    value: Number | bool | None = None
    label: Name | None = None
    span_id: Name | None = None
    agent: Name | None = None
    comment: Annotated[str, Meta(max_length=10_000)] | None = None
    by: Name | None = None
    time: Time = None

    def __post_init__(self) -> None:
        if self.value is None and self.label is None:
            raise ValueError("a score needs a `value` or a `label`")
        if not (self.trace_id or (self.conversation_id and not self.span_id)):
            raise ValueError("a score needs a `trace_id`, or else a `conversation_id` and no `span_id`")
        if self.trace_id and not (normal_id(self.trace_id) and f"{self.trace_id}{self.span_id}".isprintable()):
            raise ValueError("`trace_id` or `span_id` is not an id")

    def remark(self, now: int) -> Telemetry:
        conversation, value = None if self.trace_id else self.conversation_id, self.value
        at = _time(self.time, absent=now if conversation else 0)
        score = Score(self.name, value if value is None else float(value), at, self.agent, self.label)
        score.comment, score.by = self.comment, self.by
        return score_remark(normal_id(self.trace_id), normal_id(self.span_id), score, at or now, conversation)


class _Change(Struct, forbid_unknown_fields=True):
    note: Note
    kind: Literal["deploy", "migration", "failed-job"] = "deploy"
    component: Annotated[str, Meta(max_length=200)] = ""
    workflow: Annotated[str, Meta(max_length=200)] = ""
    expect: tuple[Name, ...] = ()
    time: Time = None


class _Gauge(Struct, forbid_unknown_fields=True):
    name: Name
    value: Number
    time: Time = None


class _Decision(Struct, forbid_unknown_fields=True):
    reason: Note
    duration: str = msgspec.field(name="for", default="4h")


def answer(value: Json, status: int = 200) -> Response:
    return Response(to_json({"schema_version": 1, **value}, indent=False), status, media_type="application/json")


def query(request: Request, *names: str) -> dict[str, Any]:
    """A misspelt filter is refused, since ignoring it would answer another question."""
    found: dict[str, Any] = {}
    for name, text in request.query_params.items():
        if name not in (*names, "cursor", "limit"):
            raise InputError(name, "is not a parameter here", f"Known: {', '.join((*names, 'cursor', 'limit'))}.")
        if name == "limit":
            found[name] = int(text) if text.isdecimal() and len(text) < 9 else 0
        elif text:
            found[name] = _time(text, name) if name in ("since", "until") else text
    return found


def _time(given: Time, place: str = "time", absent: int = 0) -> int:
    try:
        return absent if given is None else time_argument(given)
    except ValueError as error:
        raise InputError(place, "cannot be read", str(error)) from None


@dataclass
class Api:
    answers: Answers
    intake: Intake
    tracker: Tracker
    bodies: Bodies

    @property
    def routes(self) -> list[Route]:
        asked = self.answers
        reading: dict[str, Callable[[Request], Json]] = {
            "stats": lambda _: asked.stats(),
            "rules": lambda _: asked.rules(),
            "deploys": lambda _: {"items": asked.verdict().deploys},
            "runs": lambda r: asked.runs(**query(r, "workflow", "status", "since", "until")),
            "runs/{id}": lambda r: run_json(asked.run(r.path_params["id"]), asked.settings),
            "incidents": lambda r: asked.cases(incidents=True, **query(r, "state")),
            "notices": lambda r: asked.cases(incidents=False, **query(r, "state")),
            "incidents/{id}": lambda r: asked.describe(asked.case(r.path_params["id"])),
            "metrics": lambda r: asked.metrics(asked.verdict(), **query(r, "workflow")),
        }
        writing = {
            "scores": self._posted(list[_Score] | _Score, self._scores),
            "changes": self._posted(list[_Change] | _Change, self._changes),
            "gauges": self._posted(list[_Gauge] | _Gauge, self._gauges),
            "incidents/{id}/{action}": self._posted(_Decision, self._decide),
        }
        return [
            Route("/api/v1/verdict", lambda _: Response(report_json(asked.verdict()), media_type="application/json")),
            Route("/api/v1/deploys/{version:path}", self._version),
            *(Route(f"/api/v1/{path}", lambda r, read=read: answer(read(r))) for path, read in reading.items()),
            *(Route(f"/api/v1/{path}", post, methods=["POST"]) for path, post in writing.items()),
        ]

    async def _version(self, request: Request) -> Response:
        """With `wait`, the answer is held back for up to so many seconds, until there is a verdict."""
        given = query(request, "workflow", "wait")
        if not (seconds := given.get("wait", "0")).isdecimal() or len(seconds) > 4:
            raise InputError("wait", "is not a number of seconds below 10000", "For half an hour, give 1800.")
        deadline, asked = time.monotonic() + int(seconds), (request.path_params["version"], given.get("workflow"))
        while True:
            found = await run_in_threadpool(self.answers.version, *asked)
            if found.verdict != "waiting" or time.monotonic() >= deadline or await request.is_disconnected():
                return answer(msgspec.structs.asdict(found))
            await asyncio.sleep(1)

    def _posted(self, shape: Any, act: Callable[[Request, list[T]], Json]) -> Callable[[Request], Awaitable[Response]]:
        decode = msgspec.json.Decoder(shape).decode

        async def endpoint(request: Request) -> Response:
            if media_type(request) != "application/json":
                raise RefusedError(415, "The Content-Type must be application/json.")
            async with self.bodies.read(request, _MAX_BODY) as body:
                try:
                    given = decode(body)
                except (ValueError, RecursionError) as error:
                    raise InputError("body", str(error)[:300], "Nothing was stored. See docs/api.md.") from None
                return answer(await run_in_threadpool(act, request, given if isinstance(given, list) else [given]))

        return endpoint

    def _scores(self, _: Request, scores: list[_Score]) -> Json:
        now = time.time_ns()  # Within one request too, the later of two scores holds.
        items = [score.remark(now + place) for place, score in enumerate(scores)]
        return {"stored": self.intake.take(items, Source("request"), now).remarks}

    def _changes(self, _: Request, changes: list[_Change]) -> Json:
        def announced(change: _Change) -> Announcement:
            at = to_datetime(_time(change.time, absent=time.time_ns())).replace(microsecond=0)
            return Announcement(at, change.kind, change.note, change.component, change.workflow, change.expect)

        return {"stored": self.intake.decide(list(map(announced, changes)))}

    def _gauges(self, _: Request, gauges: list[_Gauge]) -> Json:
        self.intake.gauge([Gauge(each.name, _time(each.time, absent=time.time_ns()), each.value) for each in gauges])
        return {"stored": len(gauges)}

    def _decide(self, request: Request, given: list[_Decision]) -> Json:
        name, action = self.answers.case(request.path_params["id"]).id, request.path_params["action"]
        if action not in ACTIONS:
            raise RefusedError(404, "An incident takes ack, silence, accept or reopen.")
        reason = without_secrets(given[0].reason)
        return self.answers.describe(self.tracker.decide(name, action, reason, given[0].duration, time.time_ns()))
