"""Reads the body of one OTLP request a slice at a time, so that a large one takes bounded memory."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Final, Literal

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from whobroke.ingest.formats import otlp_json, otlp_proto
from whobroke.ingest.formats.otlp_splitting import split_json, split_protobuf
from whobroke.ingest.formats.source import Source
from whobroke.model.errors import InputError
from whobroke.model.telemetry import Span, Telemetry

Signal = Literal["traces", "logs"]
_SLICE: Final = 2048
_HEX: Final = re.compile("[0-9a-f]*").fullmatch


def read_body(body: bytes, signal: Signal, source: Source, *, is_json: bool) -> Iterator[list[Telemetry]]:
    """Bad spans are counted in `source`.

    It raises TooLargeError, before the first slice, if a limit is passed, and InputError if it cannot be decoded.
    """
    with _explained(source, signal, is_json):
        split = partial(split_json, body) if is_json else partial(split_protobuf, body, signal)
        whole = sum(part is body for part in split())  # Going through it all finds any limit that is passed.
    for part in [body] if whole else split():
        with _explained(source, signal, is_json):
            items = _items(part, signal, source, is_json)
        yield from _slices(items, source, is_json)


def _slices(items: Iterator[Telemetry], source: Source, is_json: bool) -> Iterator[list[Telemetry]]:
    while part := list(islice(items, _SLICE)):
        good = [
            item
            for item in part
            if type(item) is not Span
            or (
                len(item.trace_id) == 32
                and len(item.span_id) == 16
                and (not is_json or _HEX(item.trace_id + item.span_id))
            )
        ]
        for _ in range(len(part) - len(good)):
            source.skip("a span's trace id is not 16 bytes, or its span id is not 8")
        yield good


def _items(body: bytes, signal: Signal, source: Source, is_json: bool) -> Iterator[Telemetry]:
    if is_json:
        text = body.decode("utf-8-sig", errors="replace") or "{}"
        return otlp_json.each_item(otlp_json.decode_line(text) or otlp_json.as_request(json.loads(text)), source)
    if signal == "traces":
        return otlp_proto.read_spans(TracesData.FromString(body), source)
    return otlp_proto.read_logs(LogsData.FromString(body))


@contextmanager
def _explained(source: Source, signal: Signal, is_json: bool) -> Iterator[None]:
    try:
        yield
    except (DecodeError, RecursionError, ValueError) as error:
        if not is_json:
            cause = f"the body is not OTLP {signal} in protobuf: it is cut off, nested too deeply, or something else"
            raise InputError(source.name, cause, "Check the exporter's protocol and the Content-Type.") from None
        if isinstance(error, RecursionError):
            cause = "the JSON is nested too deeply (the limit is about 900 levels)"
        elif isinstance(error, msgspec.ValidationError):
            cause = f"the JSON is not an OTLP request: {error}"
        else:
            cause = f"the body is not whole JSON: {error}"
        raise InputError(source.name, cause[:300], "Send one OTLP export request as the body.") from None
