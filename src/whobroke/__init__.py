"""whobroke finds which component of a multi-agent system broke.

`agent`, `tool` and `score` record an app that has no framework. `signal` declares something to measure.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from whobroke.signals.own import signal
    from whobroke.tracing import agent, score, tool

__all__ = ["agent", "score", "signal", "tool"]


def __getattr__(name: str) -> Any:
    """The command line imports this package too, and has no use for the OpenTelemetry API."""
    if name in __all__:
        return getattr(import_module("whobroke.signals.own" if name == "signal" else "whobroke.tracing"), name)
    raise AttributeError(f"module 'whobroke' has no attribute {name!r}")
