"""Reads what guards and fallbacks have written on a span."""

from typing import get_args

from whobroke.ingest.jsontext import as_name
from whobroke.model import limits
from whobroke.model.telemetry import Event


def read_intervention(event: Event, time: int, agent: str | None, tool: str | None) -> limits.Intervention | None:
    """`time`, `agent` and `tool` are those of its span."""
    given = event.attributes
    action, reason = given.get(limits.ACTION), as_name(given.get(limits.REASON))
    if not (reason and action in get_args(limits.Action)):
        return None
    message, agent = str(given.get(limits.MESSAGE) or "")[:1000], as_name(given.get(limits.AGENT)) or agent
    return limits.Intervention(action, reason[:60], message, event.time or time, agent, tool)  # type: ignore[arg-type]
