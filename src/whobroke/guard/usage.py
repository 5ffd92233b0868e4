"""Reads what a model call used from the response of a provider's own client."""

from collections.abc import Mapping
from typing import Any, Final

from whobroke.model.run import Usage

_TIERS: Final = ("flex", "priority", "fast", "batch")
_ONE_HOUR: Final = "ephemeral_1h_input_tokens"


def _part(holder: Any, *names: str) -> Any:
    found = (holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None) for name in names)
    return next((each for each in found if each is not None), None)


def _count(holder: Any, *names: str) -> int:
    return count if isinstance(count := _part(holder, *names), int) and count > 0 else 0


def model_of(response: Any) -> str | None:
    return name if isinstance(name := _part(response, "model", "model_version"), str) else None


def usage_of(response: Any) -> Usage | None:
    """OpenAI's two APIs count cached tokens within the input. Anthropic and Bedrock count them beside it."""
    usage = _part(response, "usage", "usage_metadata")
    if _part(usage, "prompt_token_count") is not None:
        read = _count(usage, "prompt_token_count") + _count(usage, "tool_use_prompt_token_count")
        written = _count(usage, "candidates_token_count") + _count(usage, "thoughts_token_count")
        return Usage(read, written, _count(usage, "cached_content_token_count"))
    if _part(usage, "input_tokens", "prompt_tokens", "inputTokens") is None:
        return None
    read = _count(usage, "input_tokens", "prompt_tokens", "inputTokens")
    written = _count(usage, "output_tokens", "completion_tokens", "outputTokens")
    tier = _part(usage, "service_tier") or _part(_part(response, "response_metadata") or response, "service_tier")
    tier = tier if tier in _TIERS else None
    if details := _part(usage, "input_tokens_details", "prompt_tokens_details", "input_token_details"):
        # LangChain puts the tier into the names of its counts, and counts a write to the cache under its lifetime.
        tier = tier or next((each for each in _TIERS if _part(details, each) is not None), None)
        cached = _count(details, "cached_tokens", f"{tier}_cache_read", "cache_read")
        hourly = _count(details, _ONE_HOUR)
        stored = _count(details, "cache_write_tokens", f"{tier}_cache_creation", "cache_creation")
        stored = stored or hourly + _count(details, "ephemeral_5m_input_tokens")
    else:
        cached = _count(usage, "cache_read_input_tokens", "cacheReadInputTokens")
        stored = _count(usage, "cache_creation_input_tokens", "cacheWriteInputTokens")
        read, hourly = read + cached + stored, _count(_part(usage, "cache_creation"), _ONE_HOUR)
    return Usage(read, written, cached, stored, cache_write_1h=hourly or None, tier=tier)
