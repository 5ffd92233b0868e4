"""Says where a model is served, and which family it belongs to."""

import re
from typing import Final, NamedTuple


class Provider(NamedTuple):
    url: str | None
    """None leaves it to the maker's own client, which also reads its usual environment variable."""
    key: str | None


PROVIDERS: Final = {
    "openai": Provider(None, "OPENAI_API_KEY"),
    "anthropic": Provider(None, "ANTHROPIC_API_KEY"),
    "google": Provider("https://generativelanguage.googleapis.com/v1beta/openai/", "GEMINI_API_KEY"),
    "mistral": Provider("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "groq": Provider("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "ollama": Provider("http://127.0.0.1:11434/v1", None),
}
_FAMILIES: Final = {
    "gpt": r"gpt|\bo\d\b",
    "claude": "claude",
    "gemini": "gemini|gemma",
    "llama": "llama",
    "mistral": r"mi[sx]tral|(?:code|dev|magi|mini)stral|pixtral",
}


def split_name(name: str) -> tuple[str, str]:
    """The provider and the model of `provider:model`. Any other name has the provider "", and is kept whole."""
    provider, _, model = name.partition(":")
    return (provider, model) if provider in PROVIDERS and model else ("", name)


def family(model: str) -> str:
    """By the model's own name, whoever serves it. For an unlisted one, the name's first word."""
    name = model.lower().rpartition("/")[2]
    known = (each for each, pattern in _FAMILIES.items() if re.search(pattern, name))
    return next(known, None) or (re.findall(r"[a-z]+", name) or [name])[0]
