"""Reaches the functions behind a framework's tools, so that a recording can answer in their place.

Each framework keeps the user's function in an attribute of its tool object. That attribute is replaced, and the
framework goes on validating arguments and writing its spans as usual.
"""

import functools
import gc
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any, Final

from whobroke import tracing
from whobroke.ingest.jsontext import parsed

_TOOLS: Final = (
    # The module, the class, the path to a tool's name, and the paths to its functions.
    ("langchain_core.tools", "BaseTool", "name", "func coroutine _run _arun"),
    ("pydantic_ai", "Tool", "name", "function_schema.function"),
    ("agents", "FunctionTool", "name", "on_invoke_tool._invoke_tool_impl on_invoke_tool"),
    ("crewai.tools", "BaseTool", "name", "func _run _arun"),
    ("crewai.tools.structured_tool", "CrewStructuredTool", "name", "func"),
    ("google.adk.tools", "FunctionTool", "name", "func"),
    ("llama_index.core.tools", "FunctionTool", "metadata.name", "_fn _async_fn"),
    ("autogen_core.tools", "FunctionTool", "name", "_func"),
    ("smolagents", "Tool", "name", "forward"),
    ("strands.tools.decorator", "DecoratedFunctionTool", "tool_name", "_tool_func"),
)
_MARK: Final = "_whobroke_reached"
reached: Final[set[str]] = set()
"""The names of the tools whose calls now go through `tracing.stand_in`."""


def reach_tools() -> None:
    """Those that exist, and those that are made later, of every framework that has been imported."""
    for module, name, *paths in _TOOLS:
        kind = getattr(sys.modules.get(module), name, None)
        if isinstance(kind, type) and _MARK not in vars(kind.__init__):  # type: ignore[misc]
            _reach_new(kind, *paths)
            for each in [each for each in gc.get_objects() if kind in type.mro(type(each))]:
                _reach(each, *paths)


def _reach_new(kind: Any, name: str, functions: str) -> None:
    original = kind.__init__

    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _reach(self, name, functions)

    setattr(init, _MARK, True)
    kind.__init__ = init


def _reach(tool: Any, name_path: str, functions: str) -> None:
    """A tool that is not laid out as expected is left alone, and a replay then refuses to run it."""
    with suppress(AttributeError):
        name, done = attrgetter(name_path)(tool), False
        for path in functions.split() if name not in tracing.decorated_tools else ():
            *above, attribute = path.split(".")
            holder = functools.reduce(lambda outer, part: getattr(outer, part, None), above, tool)
            function = getattr(holder, attribute, None)
            if not callable(function) or (done and (attribute == "on_invoke_tool" or _is_own(function, tool))):
                continue
            if not getattr(function, _MARK, False):
                paired = getattr(tool, "response_format", None) == "content_and_artifact"
                object.__setattr__(holder, attribute, _diverted(name, function, "on_invoke" in path, paired))
            done = True
            reached.add(name)


def _is_own(function: Any, tool: Any) -> bool:
    """Whether this is the framework's method, which only calls another of the tool's functions."""
    return getattr(function, "__self__", None) is tool and function.__module__.startswith(("langchain_core", "crewai."))


def _diverted(name: str, function: Callable[..., Any], as_json: bool, paired: bool) -> Callable[..., Any]:
    """`as_json` is for a function that gets its arguments as JSON text, and `paired` for one that adds an artifact."""

    def chosen(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = tracing.arguments_of(function, args, kwargs, unwrap=False) if args else kwargs
        given = parsed(args[-1]) if as_json else given
        found = tracing.stand_in(name, given, function) if tracing.stand_in else function
        return (lambda *_: found(**given)) if as_json and found is not function else found

    def finished(result: Any, called: Any) -> Any:
        return (result, None) if paired and called is not function and type(result) is not tuple else result

    def call(*args: Any, **kwargs: Any) -> Any:
        return finished((called := chosen(args, kwargs))(*args, **kwargs), called)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return finished(await (called := chosen(args, kwargs))(*args, **kwargs), called)

    wrapper = functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else call)
    setattr(wrapper, _MARK, True)
    return wrapper
