"""Offers fallbacks that mark their result and their span, so that the monitor can count them."""

import asyncio
import functools
import inspect
import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sized
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Final, Generic, TypeVar

from cachetools import TTLCache
from opentelemetry import trace
from tenacity import AsyncRetrying, Retrying, retry_if_result, stop_after_attempt

from whobroke.guard.refusals import record
from whobroke.guard.run import current_run
from whobroke.guard.typed import Fitted, fit, is_schema
from whobroke.tracing import as_recorded, tool

T = TypeVar("T")
Function = Callable[..., Any]
Decorator = Callable[[Function], Function]
_MOST_STUCK: Final = 32
"""Calls to one tool that have timed out and still hold a thread. Past it, the tool is not called."""


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    degraded: str | None = None
    """The reason, if this is not the real thing."""
    note: str = ""
    confidence: float | None = None

    def __str__(self) -> str:
        """For a model, which so cannot miss the note."""
        text = "" if self.value is None else as_recorded(self.value)
        return f"[DEGRADED: {self.note}] {text}".strip() if self.degraded else text


def _degraded(value: T, reason: str, note: str, confidence: float | None = None) -> Answer[T]:
    run = current_run()
    record("degraded", reason, note, None, run.ledger.span if run else trace.INVALID_SPAN)
    return Answer(value, reason, note, confidence)


def _wrapped(function: Function, plain: Function, awaited: Function) -> Function:
    """Frameworks read a tool's signature, so all of it is kept but what it returns."""
    wrapper: Any = functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)
    wrapper.__annotations__ = {**getattr(function, "__annotations__", {}), "return": Answer}
    wrapper.__signature__ = inspect.signature(function).replace(return_annotation=Answer)
    return wrapper  # type: ignore[no-any-return]


def cached_on_timeout(
    timeout: float = 0.8, *, max_age: float = 300, size: int = 1024, clock: Callable[[], float] = time.monotonic
) -> Decorator:
    """For a tool that only reads. After `timeout` seconds, its last answer to the same arguments stands in."""
    if callable(timeout) or min(timeout, max_age, size) <= 0:
        raise ValueError("Write `@cached_on_timeout(0.8, max_age=300)`, with seconds above 0.")

    def decorate(function: Function) -> Function:
        cache: TTLCache[Hashable, tuple[float, Any]] = TTLCache(size, max_age, clock)
        lock, stuck, signature = threading.Lock(), set[Future[Any]](), inspect.signature(function)
        name = getattr(function, "__name__", "The tool")

        def key_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            (bound := signature.bind(*args, **kwargs)).apply_defaults()
            return _frozen(bound.arguments)

        def fresh(key: Hashable, value: Any) -> Answer[Any]:
            with lock:
                cache[key] = clock(), value
            return Answer(value)

        def stale(key: Hashable) -> Answer[Any]:
            with lock:
                found = cache.get(key)
            late = f"{name} did not answer within {timeout:g} s"
            if found is None:
                return _degraded(None, "no_answer", f"{late}, and there is no answer from the last {max_age:g} s.")
            return _degraded(found[1], "stale_answer", f"{late}. This is its answer of {clock() - found[0]:.0f} s ago.")

        def plain(*args: Any, **kwargs: Any) -> Answer[Any]:
            key, result = key_of(args, kwargs), Future[Answer[Any]]()

            def work() -> None:
                try:
                    result.set_result(fresh(key, function(*args, **kwargs)))
                except BaseException as error:
                    result.set_exception(error)

            if len(stuck) >= _MOST_STUCK:
                return stale(key)
            threading.Thread(target=copy_context().run, args=[work], daemon=True).start()  # A pool would block exit.
            try:
                return result.result(timeout)
            except TimeoutError:
                stuck.add(result)
                result.add_done_callback(stuck.discard)
                return stale(key)

        async def awaited(*args: Any, **kwargs: Any) -> Answer[Any]:
            key = key_of(args, kwargs)
            try:
                async with asyncio.timeout(timeout):
                    return fresh(key, await function(*args, **kwargs))
            except TimeoutError:
                return stale(key)

        return _wrapped(function, plain, awaited)

    return decorate


def _frozen(value: Any) -> Any:
    """What cannot be compared matches nothing, since another caller's answer would be worse than none."""
    if isinstance(value, Mapping):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if hasattr(type(value), "model_fields"):
        return type(value), _frozen(vars(value))
    try:
        hash(value)
    except TypeError:
        return frozenset(value) if isinstance(value, set) else object()
    return type(value), value


def retry_on_schema(schema: type, *, example: Any, retries: int = 2) -> Decorator:
    """For a function from a prompt to a model's text. The prompt is its argument `prompt`, or else its first text."""
    if not is_schema(schema) or retries < 0:
        raise ValueError("Give a dataclass or a Pydantic model, and 0 or more retries.")
    if problem := fit(example, schema).problem:
        raise ValueError(f"The example does not fit its own schema: {problem}")
    policy: dict[str, Any] = {
        "stop": stop_after_attempt(retries + 1),
        "retry": retry_if_result(lambda fitted: fitted.problem is not None),
        "retry_error_callback": lambda state: state.outcome.result(),
    }

    def concluded(fitted: Fitted) -> Answer[Any]:
        if fitted.problem is None:
            return Answer(fitted.value)
        note = f"This is plain text: after {retries + 1} tries it still does not fit {schema.__name__}."
        return _degraded("" if fitted.value is None else as_recorded(fitted.value), "invalid_output", note)

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        def tries(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[inspect.BoundArguments, Function]:
            """The arguments, and what checks a reply and corrects them for the next try."""
            bound = signature.bind(*args, **kwargs)
            texts = [name for name, value in bound.arguments.items() if isinstance(value, str)]
            if not texts:
                raise TypeError("`retry_on_schema` adds its example to a prompt, and this call has no text argument.")
            prompt = bound.arguments[name := "prompt" if "prompt" in texts else texts[0]]

            def checked(reply: Any) -> Fitted:
                fitted = fit(reply, schema)
                correction = f"Your last answer could not be used: {fitted.problem}. Answer with JSON alone, like this:"
                bound.arguments[name] = f"{prompt}\n\n{correction}\n{as_recorded(example)}"
                return fitted

            return bound, checked

        def plain(*args: Any, **kwargs: Any) -> Answer[Any]:
            bound, checked = tries(args, kwargs)
            return concluded(Retrying(**policy)(lambda: checked(function(*bound.args, **bound.kwargs))))

        async def awaited(*args: Any, **kwargs: Any) -> Answer[Any]:
            bound, checked = tries(args, kwargs)

            async def once() -> Any:
                return checked(await function(*bound.args, **bound.kwargs))

            return concluded(await AsyncRetrying(**policy)(once))

        return _wrapped(function, plain, awaited)

    return decorate


def disclaim_empty(
    disclaimer: str = "No source was found, so this answer rests on general knowledge and may be wrong.",
    *,
    confidence: float = 0.2,
) -> Decorator:
    """For a retrieval. If it finds nothing, the work goes on with the disclaimer and a low confidence."""
    if not isinstance(disclaimer, str) or not 0 <= confidence <= 1:
        raise ValueError("Write `@disclaim_empty()`, with any confidence from 0 to 1.")

    def judged(found: Any) -> Answer[Any]:
        if isinstance(found, Answer) and found.degraded:
            return found
        found = found.value if isinstance(found, Answer) else found
        found = list(found) if isinstance(found, Iterator) else found
        return _degraded(found, "empty_retrieval", disclaimer, confidence) if _is_empty(found) else Answer(found)

    def decorate(function: Function) -> Function:
        async def awaited(*args: Any, **kwargs: Any) -> Answer[Any]:
            return judged(await function(*args, **kwargs))

        return _wrapped(function, lambda *args, **kwargs: judged(function(*args, **kwargs)), awaited)

    return decorate


def _is_empty(found: Any) -> bool:
    """An object with lists is empty if they all are, whatever else it says of the query."""
    if isinstance(found, Mapping) and (lists := [each for each in found.values() if isinstance(each, list)]):
        return all(each in ([], [[]]) for each in lists)
    return found is None or (isinstance(found, Sized) and not len(found.strip() if isinstance(found, str) else found))


def replace_if_complete(
    old: T, new: T, *, expected: int | Collection[Hashable] | None = None, at_least: float = 0.98, name: str = "data"
) -> Answer[T]:
    """The one to use. The new must hold that share of the expected count or ids, or else of the old one's size."""
    if not 0 < at_least <= 1:
        raise ValueError("`at_least` is a share above 0, and at most 1.")
    fresh: Any = new
    if expected is None or isinstance(expected, int):
        present, total = len(fresh), (len(old) if isinstance(old, Sized) else 0) if expected is None else expected
    else:
        present, total = len(set(expected).intersection(fresh)), len(set(expected))
    with tool(f"replace {name}") as step:
        step.output = {"present": present, "expected": total}
        if present and present >= Fraction(str(at_least)) * total:
            return Answer(new)
        note = f"The old {name} stays: the new has {present:,} of {total:,} items, and needs {at_least * 100:g}%."
        return _degraded(old, "incomplete", note)
