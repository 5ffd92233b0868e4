"""Opens one stream, works out what it holds, and yields its telemetry."""

import gzip
import io
import json
import re
import shlex
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Final

import zstandard

from whobroke.ingest.formats import flat, jaeger, langfuse, langsmith, mlflow, otlp_json, phoenix, tables
from whobroke.ingest.formats.documents import Documents
from whobroke.ingest.formats.source import NotTracesError, Source
from whobroke.model.errors import InputError
from whobroke.model.telemetry import Telemetry

_FORMATS: Final = {  # The first that matches reads the document.
    "OTLP JSON": otlp_json,
    "Jaeger": jaeger,
    "Langfuse": langfuse,
    "MLflow": mlflow,
    "Phoenix": phoenix,
    "LangSmith": langsmith,
    "span records": flat,
}
_ENVELOPES: Final = ("data", "traces", "trace", "result", "runs", "spans", "events", "calls", "content")
# A request's first field, perhaps behind a length, then a tag that no text contains.
_PROTOBUF: Final = re.compile(rb"(?:[\x00-\x09]...)?\n[\x80-\xff]{0,4}[\x00-\x7f](?:\x12|\n.*\x12)", re.DOTALL)
_GIVE_UP_AFTER: Final = 100_000
_REMEDY: Final = (
    "Give OTLP (JSON, JSON Lines or protobuf), spans as JSON objects, or an export from "
    "Langfuse, MLflow, LangSmith, Phoenix, Opik, Braintrust, Jaeger, Tempo or Zipkin."
)
_CHAT_LOG: Final = "a chat log, which `whobroke explain` reads"


def read_stream(raw: io.BufferedReader, source: Source) -> Iterator[list[Telemetry]]:
    """The telemetry of each document in turn.

    Raises InputError if the stream is empty, cut off, or holds no telemetry at all.
    """
    found = False
    with noticing_damage(source):
        for items in filter(None, decode(decompressed(raw), source)):
            found = True
            yield items
    if not found and source.skipped.count:
        where, _, cause = source.skipped.examples[0].removeprefix(source.name).partition(": ")
        remedy = f"To find where the conversation went wrong, run: whobroke explain {shlex.quote(source.name)}"
        remedy = remedy if _CHAT_LOG in cause else _REMEDY
        raise NotTracesError(source.name + where, f"no traces found in this file: {cause}", remedy)
    if not found:
        remedy = "Check that the export finished, and that the exporter was flushed before the program ended."
        raise NotTracesError(f"{source.name}:1", "the file is empty: it holds no spans", remedy)


@contextmanager
def noticing_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError) as error:
        kind = "zstd" if isinstance(error, zstandard.ZstdError) else "gzip"
        cause = "is cut off" if isinstance(error, EOFError) else f"is damaged ({error})"
        raise InputError(source.place, f"the {kind} data {cause}", "Export or copy the file again.") from None


def decompressed(stream: io.BufferedReader) -> io.BufferedReader:
    if (head := stream.peek(4))[:2] == b"\x1f\x8b":
        return io.BufferedReader(gzip.GzipFile(fileobj=stream), 2**20)
    if head.startswith(zstandard.FRAME_HEADER):
        reader: Any = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True, closefd=False)
        return io.BufferedReader(reader, 2**20)
    return stream


def is_protobuf(head: bytes) -> bool:
    return bool(_PROTOBUF.match(head[:8192]))


def decode(stream: io.BufferedReader, source: Source) -> Iterator[list[Telemetry]]:
    head = stream.peek(8192)[:8192]
    if is_protobuf(head):
        from whobroke.ingest.formats import otlp_proto  # Slow to load, and most files are JSON.

        source.formats.add("OTLP protobuf")
        yield from otlp_proto.read(stream, source)
        return
    for document in _documents(stream, head, source):
        if isinstance(document, otlp_json.Request):
            source.formats.add("OTLP JSON")
            yield list(otlp_json.each_item(document, source))
        else:
            yield list(source.each([document], lambda each: _read_document(each, source)))
        if source.skipped.count > _GIVE_UP_AFTER and not source.formats:
            return


def _documents(stream: io.BufferedReader, head: bytes, source: Source) -> Iterable[Any]:
    if head.startswith(tables.PARQUET):
        return tables.parquet_rows(stream, source)
    encoding = json.detect_encoding(head)
    text = io.TextIOWrapper(stream, encoding, errors="replace")
    if header := tables.export_header(head.decode(encoding, errors="replace")):
        return tables.csv_rows(text, *header, source)
    return Documents(text, source, otlp_json.decode_line)


def is_export(path: Path) -> bool:
    """Whether a CSV file is a tool's bulk export, and not a sheet of scores."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(8192)
        return tables.export_header(head.decode(json.detect_encoding(head), errors="replace")) is not None
    return False


def _is_chat(document: dict[str, Any]) -> bool:
    """A message, or an object with a list of them."""
    firsts = [value[0] for value in document.values() if isinstance(value, list) and value]
    return any(isinstance(each, dict) and "role" in map(str.lower, each) for each in (document, *firsts))


def _read_document(document: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    for name, module in _FORMATS.items():
        if module.matches(document):
            source.formats.add(name)
            yield from module.read_document(document, source)
            return
    inner = next((document[key] for key in _ENVELOPES if isinstance(document.get(key), list | dict)), None)
    if inner is None and _is_chat(document):
        source.skip(f"this is {_CHAT_LOG}")
    elif inner is None:
        source.skip(f"an object with the keys {', '.join(list(document)[:4])} is in no known format")
    else:
        rows = inner if isinstance(inner, list) else [inner]
        yield from source.each(rows, lambda row: _read_document(row, source))
