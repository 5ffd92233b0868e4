"""Reads token counts and reported cost, so that they agree with the invoice."""

import re
from functools import lru_cache
from typing import Any, Final

from whobroke.ingest.dialects.node import Node
from whobroke.ingest.dialects.response import one_hour_writes
from whobroke.ingest.dialects.tables import CACHED_IN_REPR, OMITS_ZERO_COUNTS
from whobroke.ingest.jsontext import as_number, as_object, parsed
from whobroke.model.run import Usage

# Names inside usage objects, in lower case and without separators.
_NAMES: Final = {
    "input_tokens": ("inputtokens", "prompttokens", "input", "prompttokencount"),
    "output_tokens": ("outputtokens", "completiontokens", "output", "candidatestokencount"),
    "total_tokens": ("totaltokens", "total", "totaltokencount"),
    "cache_read": (
        *("cachereadinputtokens", "cachedtokens", "cacheread", "inputcacheread", "inputcachedtokens"),
        *("promptdetailscacheread", "cachedcontenttokencount", "cachedprompttokens", "cachedinputtokens"),
        *("promptcachedtokens", "cachedcontenttokens", "prompttokensdetailscachedtokens", "cachereadtokens"),
    ),
    "cache_write": (
        *("cachecreationinputtokens", "cachewriteinputtokens", "cachewritetokens", "cachecreation"),
        *("inputcachecreation", "promptdetailscachewrite", "promptcachecreationtokens"),
    ),
    "cache_write_5m": ("ephemeral5minputtokens", "inputephemeral5minputtokens", "cachecreationephemeral5minputtokens"),
    "cache_write_1h": ("ephemeral1hinputtokens", "inputephemeral1hinputtokens", "cachecreationephemeral1hinputtokens"),
    "reasoning": (
        *("reasoningtokens", "reasoning", "outputreasoning", "outputreasoningtokens"),
        *("completiondetailsreasoning", "thoughtstokencount", "thoughtstokens"),
    ),
    "tool_prompt": ("tooluseprompttokencount",),
}
_FIELD_OF: Final = {name: field for field, names in _NAMES.items() for name in names}
_USAGE_KEYS: Final = ("usage_metadata", "usageMetadata", "usage", "token_usage", "tokenUsage")
_TOWARDS_USAGE: Final = (
    "generations",
    "message",
    "kwargs",
    "llm_output",
    "llmOutput",
    "output",
    "outputs",
    "replies",
    "meta",
)
_DETAILS: Final = frozenset({*_NAMES, "usage_details", "output"} - {"input_tokens", "output_tokens"})
_TIER: Final = re.compile(r"flex|priority")
"""LangChain puts the service tier into the names of its counts, as in `flex_cache_read`."""
_NOISE: Final = re.compile(rf"^original_usage|[._]|{_TIER.pattern}")
TOKEN_FIELDS: Final = frozenset({*_NAMES, "usage_object", "usage_buckets"})
_MOST: Final = 10**12


def read_usage(node: Node) -> Usage | None:
    """None if it is not known. No request has 0 tokens, so a sender that says so was told nothing."""
    fields = node.fields
    read, written = fields.get("input_tokens"), fields.get("output_tokens")
    plain = type(read) is type(written) is int and _DETAILS.isdisjoint(fields)
    if plain and 0 < read < _MOST and 0 <= written < _MOST and node.span.scope not in OMITS_ZERO_COUNTS:  # type: ignore[operator]
        return Usage(read, written)
    counts = {name: count for name in _NAMES if name in fields and (count := _count(fields[name])) is not None}
    apart, tier = node.plan.cache_apart, None  # `apart`: the sender keeps cached tokens out of the input count.
    if not (counts.get("input_tokens") or counts.get("output_tokens")):
        found = as_object(fields.get("usage_object")) or as_object(fields.get("usage_buckets"))
        apart = bool(found) and "usage_object" not in fields
        if not found and node.kind == "model":
            found = _usage_in_response(parsed(fields.get("output")))
        apart |= "cache_read_input_tokens" in found or "cacheReadInputTokens" in found
        counts, tier = _counts(found), _TIER.search(" ".join(found))
        if not (counts.get("input_tokens") or counts.get("output_tokens") or counts.get("other_input")):
            return None
    if "usage_details" in fields:
        details = _counts(found := as_object(fields["usage_details"]))
        counts = {name: count for name, count in details.items() if name.startswith("cache")} | counts
        tier = tier or _TIER.search(" ".join(found))
    if "cache_read" not in counts:
        if (
            node.kind == "model"
            and type(output := fields.get("output")) is str
            and (cached := CACHED_IN_REPR.search(output))
        ):
            counts["cache_read"] = int(cached[1])
        elif node.span.scope in OMITS_ZERO_COUNTS:
            counts["cache_read"] = 0
    if by_lifetime := counts.get("cache_write_5m", 0) + counts.get("cache_write_1h", 0):
        counts["cache_write"] = max(by_lifetime, counts.get("cache_write", 0))
    usage = _reconciled(counts, apart, node)
    usage.tier = tier[0] if tier else None
    if usage.cache_write:
        usage.cache_write_1h = counts.get("cache_write_1h") or one_hour_writes(node)
    return usage


def _reconciled(counts: dict[str, int], cache_apart: bool, node: Node) -> Usage:
    """A reported total, or a part larger than its whole, shows which parts were counted apart."""
    read, written = counts.get("input_tokens"), counts.get("output_tokens")
    cache_read, cache_write = counts.get("cache_read"), counts.get("cache_write")
    if len(counts) > 2 or read is None or written is None:
        cached, reasoning = (cache_read or 0) + (cache_write or 0), counts.get("reasoning", 0)
        total = counts.get("total_tokens")
        if read is not None:
            read += counts.get("tool_prompt", 0)
            written = total - read if written is None and total and total >= read else written
        if read is not None and written is not None:
            gap = total - read - written if total else None
            if gap is not None:
                cache_apart = gap > 0 and (gap in (cached, cached + reasoning) or (cache_apart and gap >= cached))
            read += cached * (cache_apart or cached > read)
            gap = (total or 0) - read - written
            other = min(max(gap, 0), counts.get("other_input", 0))
            if gap > other and (gap - other == reasoning or not _hides_cache(node, counts)):
                written += gap - other  # Thinking that shows only in the total is billed as output.
            elif reasoning > written:
                written += reasoning
            read += other
    return Usage(read or None, written, cache_read, cache_write)


def _hides_cache(node: Node, counts: dict[str, int]) -> bool:
    """Anthropic and Bedrock count thinking within the output, so what their totals have beyond it is cached input."""
    names = f"{node.text('model')} {node.text('served_by')} {node.text('provider')}".lower()
    return "other_input" not in counts and any(word in names for word in ("claude", "anthropic", "bedrock"))


def reported_cost(node: Node) -> float | None:
    """Trace viewers write 0 for a model that they cannot price, so 0 is unknown."""
    cost = parsed(node.fields["cost"]) if "cost" in node.fields else None
    if isinstance(cost, dict):
        parts = [as_number(part) or 0 for part in cost.values()]
        cost = cost.get("total") or cost.get("total_cost") or sum(parts)
    dollars = None if cost is None else as_number(cost)
    return dollars if dollars and 0 < dollars < 1e9 else None


def _count(value: Any) -> int | None:
    number = value if type(value) is int else as_number(value)
    return int(number) if number is not None and 0 <= number < _MOST else None


def _counts(usage: dict[str, Any], depth: int = 0) -> dict[str, int]:
    counts: dict[str, int] = {}
    for key, value in usage.items():
        if isinstance(value, dict) and depth < 3:
            counts = _counts(value, depth + 1) | counts
        elif (field := _field_of(key)) and (count := _count(value)) is not None:
            counts[field] = count + counts.get(field, 0) * (field == "other_input")
    return counts


@lru_cache(maxsize=1024)
def _field_of(key: str) -> str | None:
    """A kind of input that has a count of its own, such as `input_audio` or `input_flex`, is `other_input`."""
    field = _FIELD_OF.get(_NOISE.sub("", key.lower()))
    if _TIER.search(key) and field in ("input_tokens", "output_tokens"):
        field = None
    return field or ("other_input" if key.startswith("input_") else None)


def _usage_in_response(response: Any, depth: int = 0) -> dict[str, Any]:
    """The provider's own usage object, where the span kept the response but no counts."""
    if isinstance(response, list) and response and depth < 8:
        return _usage_in_response(response[0], depth + 1)
    if isinstance(response, dict) and depth < 8:
        for key in _USAGE_KEYS:
            if isinstance(usage := response.get(key), dict) and usage:
                return usage
        for key in _TOWARDS_USAGE:
            if key in response and (usage := _usage_in_response(response[key], depth + 1)):
                return usage
    return {}
