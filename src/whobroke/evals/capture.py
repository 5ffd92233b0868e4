"""Gathers each trial's spans from the application's own OpenTelemetry SDK."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final
from weakref import WeakKeyDictionary

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from whobroke.model.errors import InputError

MAX_SPANS: Final = 100_000
_current: Final[ContextVar["Catch | None"]] = ContextVar("whobroke_trial", default=None)
_installed: Final[WeakKeyDictionary[Any, "Capture"]] = WeakKeyDictionary()


class Catch:
    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []
        self.keys: list[tuple[int, int]] = []


_NOT_A_TRIAL: Final = Catch()


@contextmanager
def apart_from_trials() -> Iterator[None]:
    """For checks and judges, whose own calls may be traced too."""
    token = _current.set(_NOT_A_TRIAL)
    try:
        yield
    finally:
        _current.reset(token)


class Capture(SpanProcessor):
    """A span belongs to the trial in whose context it starts, or else to that of its parent."""

    def __init__(self) -> None:
        self.alone, self.strays = False, 0
        self._open: set[Catch] = set()
        self._owners: dict[tuple[int, int], Catch] = {}

    @contextmanager
    def trial(self) -> Iterator[Catch]:
        token = _current.set(catch := Catch())
        self._open.add(catch)
        try:
            yield catch
        finally:
            _current.reset(token)
            self._open.discard(catch)
            for key in catch.keys:
                self._owners.pop(key, None)

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        if not self._open:
            return
        catch = _current.get() or (span.parent and self._owners.get((span.parent.trace_id, span.parent.span_id)))
        if not catch:  # A thread that was started without the context.
            catch = next(iter(self._open.copy()), None) if self.alone else None
            self.strays += catch is None
        if catch in self._open and len(catch.keys) < MAX_SPANS:
            catch.keys.append(key := (span.context.trace_id, span.context.span_id))
            self._owners[key] = catch

    def on_end(self, span: Any) -> None:
        if catch := self._owners.get((span.context.trace_id, span.context.span_id)):
            catch.spans.append(span)


def capture_from(provider: Any) -> Capture:
    """The application's exporters go on as before. A processor cannot be removed, so each provider gets one."""
    if provider is None:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(TracerProvider())
        provider = trace.get_tracer_provider()
    if provider not in _installed:
        if not hasattr(provider, "add_span_processor"):
            cause = f"spans cannot be taken from a {type(provider).__name__}"
            raise InputError("the tracer provider", cause, "Give an SDK's TracerProvider as tracer_provider.")
        provider.add_span_processor(_installed.setdefault(provider, Capture()))
    return _installed[provider]
