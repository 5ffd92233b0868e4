"""Defines telemetry as it was sent. Every file format is read into these types.

Stores hold them as arrays, so a new field goes last and has a default.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from msgspec import Struct

Attributes: TypeAlias = dict[str, Any]


class Event(Struct, array_like=True, gc=False):
    name: str
    time: int
    attributes: Attributes


class Span(Struct, array_like=True, tag=0, gc=False):
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start: int
    end: int
    attributes: Attributes
    resource: Attributes
    scope: str = ""
    error: str | None = None
    """The status message, perhaps empty, if the status is an error."""
    events: Sequence[Event] = ()
    links: Sequence[str] = ()
    """The ids of the traces that this span links to."""
    dropped_attributes: int = 0
    kind: int = 0
    """OTLP's span kind. It is kept only for export."""


class Remark(Struct, array_like=True, tag=1, gc=False):
    """An event that travels apart from its span: a log record, or a score in an export.

    With no `span_id` it is about the whole trace; with no `trace_id`, about the model response it names.
    """

    trace_id: str
    span_id: str
    event: Event


Telemetry: TypeAlias = Span | Remark
