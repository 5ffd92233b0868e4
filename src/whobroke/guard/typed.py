"""Checks a payload against a contract, a dataclass or a Pydantic model, and drops its unknown keys."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import msgspec

from whobroke.contracts.contract import Contract, joined
from whobroke.model.text import listing
from whobroke.tracing import as_recorded

_COMBINED: Final = ("$ref", "allOf", "anyOf", "oneOf", "patternProperties")


class Fitted(NamedTuple):
    value: Any
    problem: str | None
    """It names fields, and never quotes their values."""
    dropped: list[str]


def is_schema(schema: object) -> bool:
    return isinstance(schema, Contract) or (
        isinstance(schema, type) and (dataclasses.is_dataclass(schema) or hasattr(schema, "model_validate"))
    )


def fit(payload: Any, schema: Any) -> Fitted:
    """The payload is data, an instance of some model, or JSON text."""
    if not is_schema(schema):
        raise TypeError(f"{schema!r} is not a dataclass or a Pydantic model")
    takes_text = isinstance(schema, Contract) and schema.schema.get("type") not in ("object", "array")
    try:
        if isinstance(payload, str) and not takes_text:
            given = json.loads(payload.strip().removeprefix("```json").strip("`"))
        else:
            given = payload if isinstance(payload, dict | list | str) else json.loads(as_recorded(payload))
        if isinstance(schema, Contract):
            value, problems = _under_contract(given, schema)
        elif hasattr(schema, "model_validate"):
            own = isinstance(payload, schema)
            value, problems = (payload, []) if own else _as_model(given, schema, from_text=given is not payload)
        else:
            value, problems = msgspec.convert(given, schema), []
        dropped = [] if problems else list(dict.fromkeys(_unknown(given, value, "")))
    except msgspec.ValidationError as error:
        return Fitted(payload, str(error).replace("`$.", "`"), [])
    except (ValueError, RecursionError):
        return Fitted(payload, "it is not JSON, or is nested too deeply", [])
    return Fitted(payload, listing(problems), []) if problems else Fitted(value, None, dropped)


def _as_model(given: Any, model: Any, *, from_text: bool) -> tuple[Any, list[str]]:
    from pydantic import ValidationError

    try:
        if from_text:
            return model.model_validate_json(json.dumps(given), extra="ignore"), []
        return model.model_validate(given, extra="ignore"), []
    except ValidationError as error:
        return None, [f"`{'.'.join(map(str, each['loc']))}`: {each['msg']}" for each in error.errors()[:20]]


def _under_contract(given: Any, contract: Contract) -> tuple[Any, list[str]]:
    """A field that may be empty now and then cannot be refused for being so once."""
    kept = _pruned(given, contract.schema)
    broken = contract.check(json.loads(as_recorded([kept]))[0]).broken
    return kept, [
        f"`{rule.path or 'the payload'}` must be {'filled' if rule.is_fill else rule.expected}"
        for rule in broken
        if rule.always or not rule.is_fill
    ]


def _pruned(value: Any, schema: Any) -> Any:
    """An object keeps all its keys if its schema names none, allows more in so many words, or is made of others."""
    if not isinstance(schema, dict) or any(key in schema for key in _COMBINED):
        return value
    if isinstance(value, list):
        return [_pruned(item, schema.get("items")) for item in value]
    if not (isinstance(value, dict) and (known := schema.get("properties"))):
        return value
    more, needed = schema.get("additionalProperties", False) is not False, schema.get("required", ())
    return {key: _pruned(item, known.get(key)) for key, item in value.items() if key in known or key in needed or more}


def _unknown(given: Any, made: Any, path: str) -> Iterator[str]:
    if isinstance(given, list) and isinstance(made, list | tuple):
        for one, other in zip(given, made, strict=False):
            yield from _unknown(one, other, f"{path}[]")
    elif isinstance(given, dict) and (fields := _fields(made)) is not None:
        for key, item in given.items():
            if key in fields:
                yield from _unknown(item, fields[key], joined(path, str(key)))
            elif not (isinstance(made, dict) and len(made) == len(given)):  # Its keys may have been converted.
                yield joined(path, str(key))


def _fields(made: Any) -> dict[Any, Any] | None:
    """By each name under which they may be given."""
    if dataclasses.is_dataclass(made):
        return {field.name: getattr(made, field.name, None) for field in dataclasses.fields(made)}
    if (declared := getattr(type(made), "model_fields", None)) is None:
        return made if isinstance(made, dict) else None
    if "root" in declared and getattr(made, "__pydantic_root_model__", False):
        return _fields(made.root)
    return {
        alias if isinstance(alias, str) else alias.path[0]: getattr(made, name) if isinstance(alias, str) else None
        for name, field in declared.items()
        for alias in (name, *getattr(field.validation_alias, "choices", [field.validation_alias or name]))
    }
