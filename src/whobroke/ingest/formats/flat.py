"""Reads objects that each hold one span or log record, with plain attributes.

The SDKs' console exporters, CloudWatch, ClickHouse and people's own dumps all write this, each in its own spelling.
MLflow and Phoenix follow it too. Opik, Braintrust and Weave have no attributes, and keep the same things in columns.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final

from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.logs import remark
from whobroke.ingest.formats.otlp_json import plain_attributes
from whobroke.ingest.formats.source import MAX_SCOPE, Source, checked, first
from whobroke.ingest.jsontext import as_number, as_object, parsed
from whobroke.model.clock import SECOND, parse_time
from whobroke.model.telemetry import Attributes, Event, Span, Telemetry

# Keys are compared in lower case and without separators.
_STARTS: Final = ("starttime", "starttimeunixnano", "starttimestamp", "startedat", "start", "timestamp")
_ENDS: Final = ("endtime", "endtimeunixnano", "endtimestamp", "endedat", "end")
_DURATIONS: Final = {"durationnano": 1, "durationnanos": 1, "durationns": 1, "durationms": 10**6}
_COLUMNS: Final = {
    **{name: f"span.{name}" for name in ("input", "inputs", "output", "outputs", "model", "provider", "usage")},
    "metadata": "metadata",
    "threadid": "session.id",
    "totalestimatedcost": "span.cost_usd",
}
_OP_NAME: Final = re.compile(r"^weave:///.*/op/([^:]+):.*")


def matches(document: dict[str, Any]) -> bool:
    row = _respelled(document)
    ids = _ids(row)
    if "body" in row and "name" not in row:
        return "traceid" in ids or "severitynumber" in row
    named = ("name" in row or "opname" in row) and not isinstance(row.get("spans"), list)
    return ("traceid" in ids or "rootspanid" in ids) and ("spanid" in ids or (named and "id" in ids))


def read_document(document: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    row = _respelled(document)
    if "body" in row and "name" not in row:
        time = parse_time(first(row, "timestamp", "timeunixnano", "observedtimestamp", "observedtimeunixnano"))
        event = Event(str(row.get("eventname") or ""), time, _attributes(row.get("attributes")))
        yield remark(_id(row.get("traceid"), 32), _id(row.get("spanid"), 16), event, row["body"])
    else:
        yield span(document)


def span(document: dict[str, Any]) -> Span:
    row = _respelled(document)
    if "spanparents" in row or "rootspanid" in row:  # Braintrust.
        row |= _respelled(row.pop("spanattributes", None)) | _respelled(row.get("metrics"))
        row |= {
            "traceid": row["rootspanid"],
            "parentid": (row.get("spanparents") or [None])[0],
            "usage": row.get("metrics"),
        }
    ids, above = _ids(row), _respelled(first(row, "parent", "parentspancontext", "parentcontext"))
    start = _time(first(row, *_STARTS))
    resource = _attributes(first(row, "resource", "resourceattributes"))
    resource = _attributes(resource.get("attributes", resource))
    if service := row.get("servicename") or _respelled(row.get("localendpoint")).get("servicename"):
        resource = {"service.name": service} | resource
    tags = row.get("tags") if isinstance(row.get("tags"), dict) else None  # Zipkin's name for attributes.
    attributes = _attributes(first(row, "attributes", "spanattributes") or tags)
    if not _COLUMNS.keys().isdisjoint(row):
        attributes = _columns(row) | attributes
    scope = first(row, "scope", "instrumentationscope", "instrumentationlibrary", "scopename")
    scope = scope.get("name") if isinstance(scope, dict) else scope or attributes.get("otel.scope.name")
    events = first(row, "events", "spanevents", "annotations" if tags is not None else "") or ()
    return checked(
        Span(
            _id(ids.get("traceid"), 32),
            _id(first(ids, "spanid", "id"), 16),
            _id(first(row, "parentspanid", "parentid") or above.get("spanid"), 16),
            str(first(row, "name", "spanname", "displayname") or _OP_NAME.sub(r"\1", str(row.get("opname") or ""))),
            start,
            _end(row, start),
            attributes,
            resource,
            str(scope or "")[:MAX_SCOPE],
            _error(row, attributes if tags else {}),
            [_event(event) for event in parsed(events)],
            [_id(_ids(_respelled(link)).get("traceid"), 32) for link in parsed(row.get("links")) or ()],
        )
    )


def _respelled(row: Any) -> dict[str, Any]:
    return {_key(key): value for key, value in row.items()} if isinstance(row, dict) else {}


@lru_cache(maxsize=1024)
def _key(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


def _ids(row: dict[str, Any]) -> dict[str, Any]:
    context = _respelled(first(row, "context", "spancontext"))
    return context if "traceid" in context else row


def _id(value: Any, digits: int) -> str:
    """The Python SDK holds ids as integers."""
    return normal_id(f"{value:0{digits}x}" if type(value) is int else value)


def _time(value: Any) -> int:
    """The JavaScript SDK holds times as seconds and nanoseconds."""
    return int(value[0]) * SECOND + int(value[1]) if isinstance(value, list) else parse_time(value)


def _end(row: dict[str, Any], start: int) -> int:
    """A bare `duration` is in microseconds beside a start that is, as in Zipkin, and in nanoseconds beside a date."""
    if end := first(row, *_ENDS):
        return _time(end)
    for key, unit in _DURATIONS.items():
        if row.get(key) is not None:
            return start + round(float(row[key]) * unit)
    if isinstance(took := row.get("duration"), list):
        return start + _time(took)
    given = as_number(first(row, *_STARTS))
    unit = round(start / given) if given else 1
    return 0 if took is None else start + round(float(took) * unit)


def _attributes(given: Any) -> Attributes:
    given = parsed(given)
    if isinstance(given, list):
        return plain_attributes(given)
    if given and not isinstance(given, dict):
        raise ValueError("a span's attributes are not an object")
    return dict(given or {})


def _columns(row: dict[str, Any]) -> Attributes:
    metadata, usage = as_object(row.get("metadata")), as_object(row.get("summary")).get("usage")
    found = {key: row[column] for column, key in _COLUMNS.items() if row.get(column) is not None}
    found = {f"span.{name}": metadata[name] for name in ("model", "provider") if name in metadata} | found
    if isinstance(usage, dict) and len(usage) == 1:  # Weave keeps the usage under the model's name.
        found["span.model"], found["span.usage"] = next(iter(usage.items()))
    return found | ({"span.kind": row["type"]} if "type" in row else {})


def _error(row: dict[str, Any], tags: Attributes) -> str | None:
    if "error" in tags:
        message = str(tags.pop("error"))
        return None if message.lower() == "false" else "" if message.lower() == "true" else message
    if raised := first(row, "error", "exception", "errorinfo"):
        about = as_object(raised)
        return ": ".join(str(about[key]) for key in ("exception_type", "type", "message") if key in about) or str(
            raised
        )
    status = _respelled(as_object(row.get("status")))
    code = first(status, "statuscode", "code") or row.get("statuscode") or row.get("status")
    message = str(first(status, "description", "message") or row.get("statusmessage") or "")
    return message if code in (2, "2") or str(code).upper().endswith("ERROR") else None


def _event(given: dict[str, Any]) -> Event:
    """Zipkin has an event as one string: its name in quotes, a colon, and its attributes."""
    event = _respelled(given)
    if isinstance(text := event.get("value"), str):
        name, attributes = next(iter((as_object(text) or as_object(f"{{{text}}}") or {text: {}}).items()))
        event |= {"name": name, "attributes": as_object(attributes)}
    time = first(event, "timestamp", "timeunixnano", "time")
    return Event(
        str(first(event, "name", "eventname")), _time(time) if time else 0, _attributes(event.get("attributes"))
    )
