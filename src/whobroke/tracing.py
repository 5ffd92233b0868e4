"""Records standard GenAI spans and events for applications with no framework. A fault here never reaches the app."""

import dataclasses
import functools
import inspect
import json
import logging
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, closing, contextmanager
from typing import Any, Final, Self, TypeVar, cast, overload

from opentelemetry import trace

F = TypeVar("F", bound=Callable[..., Any])
_log: Final = logging.getLogger("whobroke")
_UNSET: Final[Any] = object()
_SCORE_EVENT: Final = "gen_ai.evaluation.result"
_CAPTURE: Final = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

stand_in: Callable[[str, Any, Any], Any] | None = None
"""Set only in a test or replay. Given a tool's name, arguments and function, it returns what to call, or raises."""
decorated_tools: Final[set[str]] = set()


class Instrumented:
    """An agent's turn or a tool call: a decorator, or a context manager on which to set `output`."""

    def __init__(self, kind: str, name: str | None, given: Any, version: str | None, content: bool) -> None:
        self.output: Any = _UNSET
        self._kind, self._name, self._input, self._version, self._content = (kind, name, given, version, content)
        self._span: trace.Span = trace.INVALID_SPAN
        self._current: AbstractContextManager[object]
        self._decorates = False

    def __enter__(self) -> Self:
        if self._kind == "tool" and stand_in and not self._decorates:
            stand_in(self._name or self._kind, self._input, None)
        self._start()
        self._current = trace.use_span(self._span)
        self._current.__enter__()
        return self

    def __exit__(self, *raised: Any) -> None:
        self._current.__exit__(*raised)
        self._end(raised[1])

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *raised: Any) -> None:
        self.__exit__(*raised)

    def __call__(self, function: F) -> F:
        name = self._name or getattr(function, "__name__", type(function).__name__)
        if self._kind == "tool" and len(decorated_tools) < 10_000:
            decorated_tools.add(name)

        def step(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Instrumented:
            given = arguments_of(function, args, kwargs, unwrap=self._kind == "agent")
            made = Instrumented(self._kind, name, given, self._version, self._content)
            made._decorates = True
            return made

        def chosen(each: Instrumented) -> Callable[..., Any]:
            return stand_in(name, each._input, function) if self._kind == "tool" and stand_in else function

        def call(*args: Any, **kwargs: Any) -> Any:
            with step(args, kwargs) as each:
                each.output = chosen(each)(*args, **kwargs)
                return each.output

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with step(args, kwargs) as each:
                each.output = await chosen(each)(*args, **kwargs)
                return each.output

        # A generator's span is current only while its own code runs, never in the code that consumes it.
        def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
            each = step(args, kwargs)
            with each._streaming() as (span, parts), closing(chosen(each)(*args, **kwargs)) as source:
                sent = None
                while True:
                    with trace.use_span(span):
                        try:
                            parts.append(source.send(sent))
                        except StopIteration as done:
                            return done.value  # type: ignore[no-any-return]
                    sent = yield parts[-1]

        async def async_stream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            with (each := step(args, kwargs))._streaming() as (span, parts):
                async with aclosing(chosen(each)(*args, **kwargs)) as source:
                    sent = None
                    while True:
                        with trace.use_span(span):
                            try:
                                parts.append(await source.asend(sent))
                            except StopAsyncIteration:
                                return
                        sent = yield parts[-1]

        wrappers: tuple[tuple[Callable[[Any], bool], Callable[..., Any]], ...] = (
            (inspect.isasyncgenfunction, async_stream),
            (inspect.isgeneratorfunction, stream),
            (inspect.iscoroutinefunction, awaited),
        )
        return cast(F, functools.wraps(function)(next((each for fits, each in wrappers if fits(function)), call)))

    @contextmanager
    def _streaming(self) -> Iterator[tuple[trace.Span, list[Any]]]:
        parts: list[Any] = []
        error = None
        self._start()
        try:
            yield self._span, parts
        except Exception as raised:
            error = raised
            raise
        finally:
            self.output = "".join(parts) if all(isinstance(part, str) for part in parts) else parts
            self._end(error)

    def _start(self) -> None:
        with harmless():
            operation, name = ("invoke_agent" if self._kind == "agent" else "execute_tool", self._name or self._kind)
            attributes = {"gen_ai.operation.name": operation, f"gen_ai.{self._kind}.name": name}
            attributes |= {"gen_ai.agent.version": str(self._version)} if self._version is not None else {}
            parent = trace.set_span_in_context(current_span())
            self._span = trace.get_tracer("whobroke").start_span(f"{operation} {name}", parent, attributes=attributes)
            self._record(self._input, "gen_ai.input.messages", "user", "gen_ai.tool.call.arguments")

    def _end(self, error: BaseException | None) -> None:
        with harmless():
            if isinstance(error, Exception):
                self._span.set_attribute("error.type", type(error).__qualname__)
            elif error is None:
                self._record(self.output, "gen_ai.output.messages", "assistant", "gen_ai.tool.call.result")
        with harmless():
            self._span.end()

    def _record(self, value: Any, agent_key: str, role: str, tool_key: str) -> None:
        if value is _UNSET or not (self._content and content_allowed() and self._span.is_recording()):
            return
        text = as_recorded(value)
        if self._kind == "tool":
            self._span.set_attribute(tool_key, text)
        else:
            message = {"role": role, "parts": [{"type": "text", "content": "" if value is None else text}]}
            message |= {"finish_reason": "stop"} if role == "assistant" else {}
            self._span.set_attribute(agent_key, json.dumps([message], ensure_ascii=False))


@overload
def agent(name: F, /) -> F: ...
@overload
def agent(
    name: str | None = None, /, *, input: Any = ..., version: str | None = None, content: bool = True
) -> Instrumented: ...
def agent(name: Any = None, /, *, input: Any = _UNSET, version: str | None = None, content: bool = True) -> Any:
    """Record an agent's turn, with what it was given and what it gave unless `content` is false."""
    return agent()(name) if callable(name) else Instrumented("agent", name, input, version, content)


@overload
def tool(name: F, /) -> F: ...
@overload
def tool(name: str | None = None, /, *, input: Any = ..., content: bool = True) -> Instrumented: ...
def tool(name: Any = None, /, *, input: Any = _UNSET, content: bool = True) -> Any:
    """Record a tool call, with its arguments and result unless `content` is false."""
    return tool()(name) if callable(name) else Instrumented("tool", name, input, None, content)


def score(name: str, value: float | str, *, explanation: str | None = None) -> None:
    """Judge the current span: an agent's turn from inside it, or the whole run from its root."""
    with harmless():
        attributes: dict[str, Any] = {"gen_ai.evaluation.name": name}
        if isinstance(value, str):
            attributes["gen_ai.evaluation.score.label"] = value
        else:
            attributes["gen_ai.evaluation.score.value"] = float(value)
        attributes |= {"gen_ai.evaluation.explanation": explanation} if explanation else {}
        span = current_span()
        if span.is_recording():
            span.add_event(_SCORE_EVENT, attributes)
        elif span.get_span_context().trace_flags.sampled:
            _score_in_child_span(span, attributes)
        elif not span.get_span_context().is_valid and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true":
            _warn_of_lost_scores()


def _score_in_child_span(parent: trace.Span, attributes: dict[str, Any]) -> None:
    """For a span that has ended, or is in another process. The child takes no time, so the run's latency stays."""
    moment = getattr(parent, "end_time", None) or time.time_ns()
    child = trace.get_tracer("whobroke").start_span("score", trace.set_span_in_context(parent), start_time=moment)
    if not child.is_recording():
        _warn_of_lost_scores()
        return
    child.add_event(_SCORE_EVENT, attributes)
    child.end(moment)


@functools.cache
def _warn_of_lost_scores() -> None:
    _log.warning(
        "whobroke.score() was called outside any OpenTelemetry span, so the score was not recorded. Set a tracer "
        "provider, and call it inside a traced agent or inside a span around the whole job. This is said only once."
    )


def current_span() -> trace.Span:
    """The innermost span around the running code, also inside a LangGraph node or a LangChain tool.

    OpenInference makes none of its LangChain spans the current one, so it is asked for the step that is running.
    """
    active = trace.get_current_span()
    langchain = sys.modules.get("openinference.instrumentation.langchain")
    ask: Callable[[], trace.Span | None] | None = getattr(langchain, "get_current_span", None)
    if not (langchain and ask and langchain.LangChainInstrumentor().is_instrumented_by_opentelemetry):
        return active
    step = ask()
    return step if step is not None and getattr(step, "start_time", 0) >= getattr(active, "start_time", 0) else active


def content_allowed() -> bool:
    return os.environ.get(_CAPTURE, "").lower() not in ("false", "no_content")


@contextmanager
def harmless() -> Iterator[None]:
    try:
        yield
    except Exception:
        _log.warning("whobroke could not record a step", exc_info=True)


def arguments_of(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], *, unwrap: bool) -> Any:
    """The call's arguments by name. An agent's only argument is itself the payload."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):  # The call itself will say what is wrong with it.
        return _UNSET
    named = {name: value for name, value in bound.items() if name not in ("self", "cls")}
    return next(iter(named.values())) if unwrap and len(named) == 1 else named


def as_recorded(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=_plain, ensure_ascii=False)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return list(value) if isinstance(value, set | frozenset) else str(value)
