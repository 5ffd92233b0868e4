"""Answers a trial's tool calls from a recording, so that a saved run can be tried again without its side effects."""

import contextlib
import inspect
import typing
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from copy import deepcopy
from typing import Any, Final

import msgspec

from whobroke import tracing
from whobroke.evals.cases import ToolAnswer
from whobroke.evals.data import as_text, digest, quoted, typed
from whobroke.evals.framework_tools import reach_tools
from whobroke.ingest.jsontext import parsed

_INJECTED: Final = frozenset(
    ["ctx", "context", "tool_context", "runtime", "state", "store", "config", "callbacks", "run_manager"]
) | {"tool_call_id", "cancellation_token", "agent"}
"""Frameworks pass these to a tool, beside the arguments that the model chose."""


class UnrecordedCallError(RuntimeError):
    pass


class RecordedError(RuntimeError):
    """The tool failed in the recording too."""


class Playback:
    """One trial's. The same call gets its recorded answers in their order, and then the last one again.

    Any other call goes to the `sandbox`, or else to the real tool if that is `live`. None stands for all tools.
    """

    def __init__(
        self,
        answers: Sequence[ToolAnswer],
        sandbox: Mapping[str, Callable[..., Any]] | None = None,
        live: Collection[str] | None = None,
    ) -> None:
        self.missed: list[str] = []
        self._sandbox, self._live = sandbox or {}, live
        self._answers: defaultdict[str, dict[str, deque[ToolAnswer]]] = defaultdict(dict)
        for answer in answers:
            if answer.arguments is not None and (answer.result is not None or answer.error):
                self._answers[answer.tool].setdefault(digest(answer.arguments), deque()).append(answer)

    def stand_in(self, name: str, arguments: Any, function: Callable[..., Any] | None) -> Any:
        if function and (answer := self._answer(name, arguments, function)):
            return _like(function, lambda *_, **__: _given(answer, function))
        if function and name in self._sandbox:
            return _like(function, self._sandbox[name])
        if self._live is None or name in self._live:
            return function
        shown = {k: v for k, v in arguments.items() if k not in _INJECTED} if type(arguments) is dict else arguments
        problem = f"the recording has no answer to {name}({quoted(shown):.200})"
        if not function:
            problem = f"{name} is recorded by a `with` block, which cannot be skipped; decorate it"
        self.missed.append(problem)
        raise UnrecordedCallError(problem)

    def _answer(self, name: str, arguments: Any, function: Callable[..., Any]) -> ToolAnswer | None:
        for queue in self._answers[name].values():
            if _is_same_call(queue[0].arguments, arguments, function):
                return queue.popleft() if len(queue) > 1 else queue[0]
        return None


_playing: Final[ContextVar[Playback | None]] = ContextVar("whobroke_playback", default=None)


@contextlib.contextmanager
def playing(playback: Playback) -> Iterator[None]:
    token = _playing.set(playback)
    try:
        yield
    finally:
        _playing.reset(token)


def divert_tools(otherwise: Playback) -> None:
    """For the rest of the process, since a thread that timed out may go on. A thread with no trial gets `otherwise`."""
    tracing.stand_in = lambda *call: (_playing.get() or otherwise).stand_in(*call)
    reach_tools()


def _is_same_call(recorded: Any, given: Any, function: Callable[..., Any]) -> bool:
    """A framework's span may leave out defaults and what it injects, and may hold a lone argument without its name."""
    if type(given) is not dict:
        return _as_recorded(recorded) == _as_recorded(given)
    try:
        parameters = dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        parameters = {}
    named, spelt = dict[str, Any](), recorded if type(recorded) is dict else {}
    for name, value in given.items():
        spread = name in parameters and parameters[name].kind is inspect.Parameter.VAR_KEYWORD and name not in spelt
        named |= value if spread else {name: value}
    defaults = {name: _as_recorded(each.default) for name, each in parameters.items()}
    passed = {name: _as_recorded(value) for name, value in named.items() if name in spelt or name not in _INJECTED}
    chosen = {name: value for name, value in passed.items() if defaults.get(name) != value}
    wanted = {name: text for name, value in spelt.items() if defaults.get(name) != (text := _as_recorded(value))}
    return (type(recorded) is dict and chosen == wanted) or list(chosen.values()) == [_as_recorded(recorded)]


def _as_recorded(value: Any) -> str:
    """Equal for a value and for what a trace makes of it, such as 7, 7.0 and "7"."""
    try:
        data = typed(parsed(tracing.as_recorded(value)))
    except (TypeError, ValueError, RecursionError):
        return str(id(value))
    return digest(int(data) if type(data) is float and data.is_integer() else data)


def _given(answer: ToolAnswer, function: Callable[..., Any]) -> Any:
    """A trace holds only text and JSON, so the tool's annotation says what it was."""
    if answer.error:
        raise RecordedError(answer.error)
    result = deepcopy(answer.result)
    try:
        kind = typing.get_type_hints(function)["return"]
        if hasattr(kind, "model_validate"):
            return kind.model_validate(result)
        return as_text(result) if kind is str else msgspec.convert(typed(result), kind)
    except Exception:
        return typed(result)


def _like(function: Callable[..., Any], substitute: Callable[..., Any]) -> Callable[..., Any]:
    """The substitute, to be called as the function is: awaited, iterated or neither."""

    def parts(*args: Any, **kwargs: Any) -> Iterator[Any]:
        result = substitute(*args, **kwargs)
        yield from [result] if isinstance(result, str) else result

    async def async_parts(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for part in parts(*args, **kwargs):
            yield part

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        result = substitute(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    if inspect.isasyncgenfunction(function):
        return substitute if inspect.isasyncgenfunction(substitute) else async_parts
    return (
        parts
        if inspect.isgeneratorfunction(function)
        else awaited
        if inspect.iscoroutinefunction(function)
        else substitute
    )
