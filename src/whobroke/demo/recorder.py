"""Records spans on a simulated clock, and writes them as OTLP JSON Lines."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from whobroke.ingest.formats import otlp_writer
from whobroke.ingest.formats.sdk import from_sdk
from whobroke.model.errors import InputError


class Recorder:
    def __init__(self, file: TextIO, service: str, rng: random.Random) -> None:
        self.now = 0
        self._provider = TracerProvider(
            ALWAYS_ON, Resource({"service.name": service}), False, id_generator=_SeededIds(rng)
        )
        self._provider.add_span_processor(SimpleSpanProcessor(_Lines(file)))
        self._tracer = self._provider.get_tracer("whobroke.demo")
        if isinstance(self._tracer, trace.NoOpTracer):
            raise InputError("demo", "the OpenTelemetry SDK is switched off", "Unset OTEL_SDK_DISABLED.")

    @contextmanager
    def span(self, name: str, attributes: Mapping[str, Any], parent: trace.Span | None = None) -> Iterator[trace.Span]:
        context = trace.set_span_in_context(parent or trace.INVALID_SPAN)
        span = self._tracer.start_span(name, context, attributes=attributes, start_time=self.now)
        self.wait(0.002)
        yield span
        span.end(self.now)

    def wait(self, seconds: float) -> None:
        self.now += int(seconds * 1e9)

    def close(self) -> None:
        self._provider.shutdown()


def messages(role: str, payload: Any) -> str:
    """One message, as the GenAI conventions write it."""
    text = payload if isinstance(payload, str) else json.dumps(payload)
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


class _SeededIds(IdGenerator):
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng

    def generate_span_id(self) -> int:
        return self._rng.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self._rng.getrandbits(128) or 1


class _Lines(SpanExporter):
    """The SDK has no exporter for OTLP files."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._batch: list[ReadableSpan] = []

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._batch += spans
        if len(self._batch) >= 512:
            self.shutdown()
        return SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        self._file.writelines(otlp_writer.lines(list(map(from_sdk, self._batch))))
        self._batch.clear()
