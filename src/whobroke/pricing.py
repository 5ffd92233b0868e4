"""What one model call costs. Guards use this too, so the price list loads only when it is needed."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Final

from whobroke.model.clock import HOUR, to_datetime
from whobroke.model.run import Call
from whobroke.model.settings import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_SNAPSHOT: Final = re.compile(r"(?:[-@]20\d\d-?\d\d-?\d\d|-latest|-00\d)?(?:-v\d:\d)?$")
_converted: Final[dict[int, tuple[object, list[tuple[int, Price]]]]] = {}
_SELF_HOSTED: Final = ("ollama", "vllm", "llama.cpp", "lmstudio", "lm_studio")


def call_cost(call: Call, prices: dict[str, Price]) -> float | None:
    """The user's price if there is one, else the cost on the span, else the list price at the time."""
    model, usage = call.served_by or call.name, call.usage
    price = (prices.get(model) or prices.get(call.name)) if prices else None
    if usage is None or usage.input is None or usage.output is None:
        return call.reported_cost
    if price is None:
        if call.reported_cost is not None:
            return call.reported_cost
        tiers = _list_prices(model, call.provider, call.start // (HOUR // 2))
        if not tiers:
            return None
        price = tiers[0][1] if len(tiers) == 1 else [each for start, each in tiers if usage.input > start][-1]
    read, written = usage.cache_read or 0, usage.cache_write or 0
    total = max(0, usage.input - read - written) * price.input + usage.output * price.output
    if read or written:
        total += read * (price.input if price.cache_read is None else price.cache_read)
        total += written * (price.input if price.cache_write is None else price.cache_write)
    return total / 1e6


@lru_cache(maxsize=256)
def _list_prices(model: str, provider: str | None, half_hour: int) -> list[tuple[int, Price]]:
    """Each price with the input size above which it holds. Some depend on the date or the time of day."""
    info = _listed_model(model.lower(), provider)
    if info is None:
        return []
    listed = info.get_prices(to_datetime(half_hour * (HOUR // 2)))
    if id(listed) not in _converted:  # Keeping `listed` keeps its id from being reused.
        _converted[id(listed)] = listed, _tiers(listed)
    return _converted[id(listed)][1]


def _tiers(listed: object) -> list[tuple[int, Price]]:
    rates: list[Any] = [getattr(listed, f"{part}_mtok") for part in ("input", "output", "cache_read", "cache_write")]
    if rates[0] is None:
        return []

    def at(rate: Any, start: int) -> float | None:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return None if rate is None else float(reached[-1] if reached else getattr(rate, "base", rate))

    starts = sorted({-1, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))})
    return [(s, Price(at(rates[0], s) or 0, at(rates[1], s) or 0, at(rates[2], s), at(rates[3], s))) for s in starts]


@lru_cache(maxsize=1024)
def _listed_model(model: str, provider: str | None) -> "ModelInfo | None":
    """The price list also matches by prefix, which would price a fine-tune as its base. That is refused."""
    from genai_prices.data_snapshot import get_snapshot  # Slow to load.

    route, _, name = model.rpartition("/")
    if any(word in f"{provider} {route}".lower() for word in _SELF_HOSTED):
        return None
    seller = provider and provider.split(".")[0]
    for reference, vendor in ((model, provider), (model, seller), (name, route.split("/")[0] or None), (name, None)):
        try:
            info = get_snapshot().find_provider_model(reference, None, vendor, None)[1]
        except LookupError:
            continue
        known = {_SNAPSHOT.sub("", alias.lower()) for alias in (info.id, *_aliases(info.match))}
        bare = _SNAPSHOT.sub("", reference)
        if bare in known or re.sub(r"^(?:us|eu|apac|global)\.", "", bare) in known:
            return info
    return None


def _aliases(clause: Any) -> Iterator[str]:
    for inner in getattr(clause, "or_", None) or getattr(clause, "and_", ()):
        yield from _aliases(inner)
    for kind in ("equals", "starts_with", "ends_with", "contains"):
        if hasattr(clause, kind):
            yield getattr(clause, kind)
