"""Adds up a run's tokens and cost. Tokens can be exact; cost is an estimate."""

from typing import Final, NamedTuple

from whobroke.model.run import Run, Usage
from whobroke.model.settings import Price
from whobroke.pricing import call_cost

_UNKNOWN: Final = Usage(None, None)


class Totals(NamedTuple):
    """None wherever the traces do not tell."""

    llm_calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    cost_usd: float | None


def totals(run: Run, prices: dict[str, Price]) -> Totals:
    seen = unseen = 0
    read: int | None = 0
    written: int | None = 0
    cost: float | None = 0.0
    cached = None
    for call in run.calls:
        if call.kind != "model":
            continue
        seen, unseen = seen + (not call.inferred), unseen + call.inferred
        if (usage := call.usage) or not call.error:  # A call that failed with no usage is not billed.
            usage, price = usage or _UNKNOWN, call_cost(call, prices)
            read = None if read is None or usage.input is None else read + usage.input
            written = None if written is None or usage.output is None else written + usage.output
            cost = None if cost is None or price is None else cost + price
            if usage.cache_read is not None:  # Senders that report it at all leave out the zeros.
                cached = (cached or 0) + usage.cache_read
    if not seen + unseen:  # Agents that show no model call may well have made some.
        return Totals(0, None, None, None, None) if run.turns else Totals(0, 0, 0, 0, 0.0)
    return Totals(seen or None, read, written, cached, cost and round(cost, 10))
