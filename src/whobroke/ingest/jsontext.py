"""Parses attribute values that hold JSON or a Python repr."""

import ast
import json
import warnings
from typing import Any, Final

import msgspec

_decode: Final = msgspec.json.Decoder().decode
_MAX_REPR: Final = 20_000


def parsed(value: Any) -> Any:
    """The data in a JSON string, however often it was encoded. Any other value is returned as it is."""
    while type(value) is str and value and value[0] in '{["':
        try:
            value = _decode(value)
        except (ValueError, RecursionError):
            return _leniently(value)
    return value


def _leniently(text: str) -> Any:
    """Senders also write NaN, halves of surrogate pairs, and `str()` of a dict."""
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        if len(text) > _MAX_REPR or "'" not in text[:4]:
            return text
    try:
        with warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(text)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text


def as_object(value: Any) -> dict[str, Any]:
    data = parsed(value)
    return data if isinstance(data, dict) else {}


def as_number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) < 1e30 else None  # Nor NaN, nor what would overflow once squared.


def as_name(value: Any) -> str | None:
    """A scalar as text, without the quotes that MLflow's encoding adds."""
    if type(value) is str:
        return (str(parsed(value)) if value[:1] == '"' else value) or None
    return str(value) if isinstance(value, int | float) else None
