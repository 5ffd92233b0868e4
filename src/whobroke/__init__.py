"""whobroke finds which component of a multi-agent system broke. These three record an app with no framework."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from whobroke.tracing import agent, score, tool

__all__ = ["agent", "score", "tool"]


def __getattr__(name: str) -> Any:
    """The command line imports this package too, and has no use for the OpenTelemetry API."""
    if name in __all__:
        from whobroke import tracing

        return getattr(tracing, name)
    raise AttributeError(f"module 'whobroke' has no attribute {name!r}")
