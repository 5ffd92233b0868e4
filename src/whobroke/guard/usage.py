"""What a model call used, from the response of a provider's own client."""

from collections.abc import Mapping
from typing import Any

from whobroke.model.run import Usage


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
    if details := _part(usage, "input_tokens_details", "prompt_tokens_details", "input_token_details"):
        cached = _count(details, "cached_tokens", "cache_read"), _count(details, "cache_write_tokens", "cache_creation")
        return Usage(read, written, *cached)
    cached = (
        _count(usage, "cache_read_input_tokens", "cacheReadInputTokens"),
        _count(usage, "cache_creation_input_tokens", "cacheWriteInputTokens"),
    )
    return Usage(read + sum(cached), written, *cached)
