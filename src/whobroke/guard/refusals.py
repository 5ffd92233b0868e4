"""Defines a refusal, and writes it on a span."""

from opentelemetry import trace

from whobroke.model import limits
from whobroke.model.text import printable, shorten
from whobroke.tracing import content_allowed, current_span, harmless


class Refused(Exception):
    """`reason` is for programs and does not change. `message` can be shown to an agent."""

    def __init__(self, reason: str, message: str, ends_run: bool = False) -> None:
        super().__init__(reason, message, ends_run)
        self.reason, self.message, self.ends_run = reason, message, ends_run

    def __str__(self) -> str:
        return self.message


def shown(name: object) -> str:
    """A name, which a model may have made up, as part of a message."""
    return shorten(printable(str(name)), 100)


def record(action: limits.Action, reason: str, message: str, agent: str | None, otherwise: trace.Span) -> None:
    """On the current span if it is being recorded. Some instrumentations make none of theirs current."""
    with harmless():
        span = current if (current := current_span()).is_recording() else otherwise
        if span.is_recording():
            attributes = {limits.ACTION: action, limits.REASON: reason}
            attributes |= {limits.MESSAGE: message} if content_allowed() else {}
            span.add_event(limits.EVENT, attributes | ({limits.AGENT: agent} if agent else {}))
            if action == "degraded":
                span.set_attribute("whobroke.degraded", reason)
