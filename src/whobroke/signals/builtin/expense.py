"""Measures what a run takes: time, tokens, money and calls."""

from typing import Any

from whobroke.model.run import Call
from whobroke.pricing import call_cost
from whobroke.signals.declaration import declare, signal
from whobroke.signals.views import RunView, TurnView

_TIME: dict[str, Any] = {"worse": "higher", "family": "time", "unit": "seconds", "role": "duration"}
_TOKENS: dict[str, Any] = {"on": "calls", "worse": "higher", "family": "volume", "unit": "tokens", "shared": True}
_CALLS: dict[str, Any] = {"on": "calls", "worse": "higher", "family": "count", "unit": "count", "role": "effort"}
_TAIL: dict[str, Any] = {"worse": "higher", "min_effect": 0.06}

latency = declare("latency", label="time taken", stage=19, tail="slow", **_TIME)
latency.on("turn")(lambda turn: turn.seconds if turn.error is None else None)
latency.on("run")(lambda whole: (whole.run.end - whole.run.start) / 1e9 if whole.run.status == "ok" else None)
declare("slow", label="unusually slow runs", family="time", stage=20, **_TAIL)


@signal(
    "call_latency",
    on=("tool_call", "model_call"),
    label="time per call",
    stage=7,
    tail="slow_calls",
    scales_with=("_read", "_written"),
    **_TIME,
)
def call_latency(call: Call) -> float | None:
    return (call.end - call.start) / 1e9 if call.error is None else None


declare("slow_calls", label="unusually slow calls", family="time", stage=8, **_TAIL)
signal("_read", on="model_call", unit="count")(
    lambda call: (call.usage and call.usage.input) or 0 if call.error is None else None
)
signal("_written", on="model_call", unit="count")(
    lambda call: (call.usage and call.usage.output) or 0 if call.error is None else None
)

cost = declare("cost", label="cost", worse="higher", family="volume", unit="usd", stage=19, role="cost", tail="costly")
declare("costly", label="unusually costly runs", family="volume", stage=20, **_TAIL)


@cost.on("turn")
def turn_cost(turn: TurnView) -> float | None:
    return _cost(turn) or None


@cost.on("run")
def run_cost(whole: RunView) -> float | None:
    costs = [_cost(turn) for turn in whole.turns]
    return None if None in costs else sum(filter(None, costs)) or None


def _cost(turn: TurnView) -> float | None:
    """None if any call has no known price."""
    if "cost" not in turn.memo:
        prices = turn.whole.settings.prices
        costs = [call_cost(c, prices) for c in turn.calls if c.kind == "model" and (c.usage or not c.error)]
        turn.memo["cost"] = None if None in costs else sum(filter(None, costs))
    found: float | None = turn.memo["cost"]
    return found


@signal("tokens_in", label="tokens read per model call", stage=5, role="text_read", **_TOKENS)
def tokens_in(turn: TurnView) -> float | None:
    counts = [u.input for call in turn.calls if (u := call.usage) and u.input and u.output is not None]
    return sum(counts) / len(counts) if counts else None


@signal("tokens_out", label="tokens written per model call", stage=6, role="text_written", **_TOKENS)
def tokens_out(turn: TurnView) -> float | None:
    counts = [u.output for call in turn.calls if (u := call.usage) and u.input and u.output is not None]
    return sum(counts) / len(counts) if counts else None


@signal("retries", label="retries per run", stage=3, **_CALLS)
def retries(turn: TurnView) -> int:
    return len([call for call in turn.calls if call.retry])


@signal("tool_calls", label="tool calls per turn", stage=3, reaction=0.4, **_CALLS)
def tool_calls(turn: TurnView) -> int:
    return len([call for call in turn.calls if call.kind == "tool" and not call.retry])


@signal("model_calls", label="model calls per turn", stage=4, reaction=0.4, shared=True, **_CALLS)
def model_calls(turn: TurnView) -> int:
    return len([call for call in turn.calls if call.kind == "model" and not call.retry])
