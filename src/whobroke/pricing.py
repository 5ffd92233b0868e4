"""Works out what one model call costs. Guards use this too, so the price list loads only when it is needed."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from whobroke.model.clock import HOUR, to_datetime
from whobroke.model.names import without_snapshot
from whobroke.model.run import Call
from whobroke.model.settings import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_ON_BEDROCK: Final = re.compile(r"(?:[a-z-]+\.){1,2}[a-z]")
_EMBEDDING_MAKERS: Final = ("openai", "google", "cohere", "voyageai")
_converted: Final[dict[int, tuple[object, list["_Rates"]]]] = {}
_SELF_HOSTED: Final = ("ollama", "vllm", "llama.cpp", "lmstudio", "lm_studio")


class _Rates(NamedTuple):
    above: int
    """The input size above which they hold."""
    price: Price
    cache_write_1h: float | None


def call_cost(call: Call, prices: dict[str, Price]) -> float | None:
    """The user's price if there is one, else the cost on the span, else the list price at the time."""
    model, usage = call.served_by or call.name, call.usage
    price, hourly = (prices.get(model) or prices.get(call.name)) if prices else None, None
    if usage is None or usage.input is None or usage.output is None:
        return call.reported_cost
    if price is None:
        if call.reported_cost is not None:
            return call.reported_cost
        listed = _list_prices(model, call.provider, usage.tier, call.start // (HOUR // 2))
        if not listed:
            return None
        _, price, hourly = listed[0] if len(listed) == 1 else [each for each in listed if usage.input > each.above][-1]
    read, written = usage.cache_read or 0, usage.cache_write or 0
    total = max(0, usage.input - read - written) * price.input + usage.output * price.output
    if read or written:
        for_an_hour = min(written, usage.cache_write_1h or 0) if hourly else 0
        total += read * (price.input if price.cache_read is None else price.cache_read) + for_an_hour * (hourly or 0)
        total += (written - for_an_hour) * (price.input if price.cache_write is None else price.cache_write)
    return total / 1e6


@lru_cache(maxsize=256)
def _list_prices(model: str, provider: str | None, tier: str | None, half_hour: int) -> list[_Rates]:
    """Some prices depend on the date or the time of day."""
    info = _listed_model(model.lower(), provider)
    if info is None:
        return []
    when = to_datetime(half_hour * (HOUR // 2))
    standard = info.get_prices(when)
    context = {"processing" if tier == "batch" else "service_tier": tier or ""}
    if variants := [each for each in info.price_variants or () if each.when == context]:
        # A tier's prices are dated from when the list first had them. For an earlier call, those are the best known.
        since = min(getattr(each.constraint, "start_date", when.date()) for each in variants)
        return _rates(info.get_prices(max(when, datetime.combine(since, when.time(), UTC)), context))
    if id(standard) not in _converted:  # Keeping `standard` keeps its id from being reused.
        _converted[id(standard)] = standard, _rates(standard)
    return _converted[id(standard)][1]


def _rates(listed: object) -> list[_Rates]:
    parts = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    rates: list[Any] = [getattr(listed, f"{part}_mtok", None) for part in parts]
    if rates[0] is None:
        return []

    def at(rate: Any, start: int) -> float | None:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return None if rate is None else float(reached[-1] if reached else getattr(rate, "base", rate))

    found = []
    for start in sorted({-1, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))}):
        read, written, cache_read, cache_write, hourly = (at(rate, start) for rate in rates)
        found.append(_Rates(start, Price(read or 0, written or 0, cache_read, cache_write), hourly))
    return found


@lru_cache(maxsize=1024)
def _listed_model(model: str, provider: str | None) -> "ModelInfo | None":
    """The price list also matches by prefix, which would price a fine-tune as its base. That is refused."""
    from genai_prices.data_snapshot import get_snapshot  # Slow to load.

    route, _, name = model.rpartition("/")
    if any(word in f"{provider} {route}".lower() for word in _SELF_HOSTED):
        return None
    tries = [(name, "aws")] if _ON_BEDROCK.match(name) else list[tuple[str, str | None]]()
    tries += [(model, provider), (model, provider and provider.split(".")[0])]
    tries += [(name, route.split("/")[0] or None), (name, None)]
    tries += [(name, maker) for maker in _EMBEDDING_MAKERS if "embed" in name]
    for reference, vendor in tries:
        try:
            info = get_snapshot().find_provider_model(reference, None, vendor, None)[1]
        except LookupError:
            continue
        if without_snapshot(name) in map(without_snapshot, (info.id, *_aliases(info.match))):
            return info
    return None


def _aliases(clause: Any) -> Iterator[str]:
    for inner in getattr(clause, "or_", None) or getattr(clause, "and_", ()):
        yield from _aliases(inner)
    for kind in ("equals", "starts_with", "ends_with", "contains"):
        if hasattr(clause, kind):
            yield getattr(clause, kind)
