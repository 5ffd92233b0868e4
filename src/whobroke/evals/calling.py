"""Calls the user's code, which may be sync or async, and may crash, exit or never return."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
_idle: "list[SimpleQueue[Callable[[], None]]]" = []


class Called(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class TooSlowError(Exception):
    pass


def described(error: BaseException) -> str:
    return str(error) if isinstance(error, TooSlowError) else f"{type(error).__name__}: {error}".removesuffix(": ")


async def call(function: Callable[..., Any], *arguments: Any, seconds: float) -> Called:
    scope = asyncio.timeout(seconds)
    try:
        async with scope:
            if inspect.iscoroutinefunction(function):
                return Called(await function(*arguments))
            called = await _in_thread(function, arguments)
            return Called(await called.value) if inspect.isawaitable(called.value) else called
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return Called(error=TooSlowError(f"no answer within {seconds:g} s") if scope.expired() else error)


def _in_thread(function: Callable[..., Any], arguments: tuple[Any, ...]) -> "asyncio.Future[Called]":
    """A thread cannot be stopped. In an executor, one that hangs would keep its place and hold up the exit."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Called] = loop.create_future()

    def work() -> None:
        try:
            called = Called(function(*arguments))
        except BaseException as error:
            called = Called(error=error)
        with contextlib.suppress(RuntimeError):  # The run is over.
            loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(called))

    try:
        inbox = _idle.pop()
    except IndexError:
        threading.Thread(target=_serve, args=(inbox := SimpleQueue(),), daemon=True).start()
    inbox.put(partial(contextvars.copy_context().run, work))
    return future


def _serve(inbox: "SimpleQueue[Callable[[], None]]") -> None:
    while True:
        inbox.get()()
        _idle.append(inbox)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Also from a notebook or an async test, where a loop is running already."""
    with contextlib.suppress(RuntimeError):
        running = None
        running = asyncio.get_running_loop()
    if running is None:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()
