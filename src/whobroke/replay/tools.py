"""Tools in a replay: the recording answers, or else the sandbox. Only a tool that is named as live is ever called."""

import contextlib
import inspect
import typing
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from copy import deepcopy
from typing import Any, Final

import msgspec

from whobroke import tracing
from whobroke.evals.data import as_text, digest, quoted, typed
from whobroke.replay.experiment import Experiment
from whobroke.replay.recordings import Recording, ToolAnswer

_playing: Final[ContextVar["Playback | None"]] = ContextVar("whobroke_playback", default=None)


class UnrecordedCallError(RuntimeError):
    pass


class RecordedError(RuntimeError):
    """The tool failed in the recording too."""


class Playback:
    """One trial's. The same call gets its recorded answers in their order, and then the last one again."""

    def __init__(self, recording: Recording) -> None:
        self.missed: list[str] = []
        self._answers: defaultdict[tuple[str, str], deque[ToolAnswer]] = defaultdict(deque)
        for answer in recording.answers:
            if answer.arguments is not None and (answer.result is not None or answer.error):
                self._answers[answer.tool, digest(answer.arguments)].append(answer)

    def answer(self, tool: str, arguments: Any) -> ToolAnswer | None:
        queue = self._answers.get((tool, digest(msgspec.json.decode(tracing.as_recorded([arguments]))[0])))
        return None if not queue else queue.popleft() if len(queue) > 1 else queue[0]


@contextlib.contextmanager
def playing(playback: Playback) -> Iterator[None]:
    token = _playing.set(playback)
    try:
        yield
    finally:
        _playing.reset(token)


def shut_off_tools(experiment: Experiment) -> None:
    """For the rest of the process, since a thread that timed out may go on. So a thread with no trial gets nothing."""

    def stand_in(name: str, arguments: Any, function: Callable[..., Any] | None) -> Any:
        playback = _playing.get()
        if function and playback and (answer := playback.answer(name, arguments)):
            return _like(function, lambda *_, **__: _given(answer, function))
        if function and name in experiment.sandbox:
            return _like(function, experiment.sandbox[name])
        if name in experiment.live_tools:
            return function
        problem = f"the recording has no answer to {name}({quoted(arguments):.200})"
        if not function:
            problem = f"{name} is recorded by a `with` block, which cannot be skipped; decorate it"
        if playback:
            playback.missed.append(problem)
        raise UnrecordedCallError(problem)

    tracing.stand_in = stand_in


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
