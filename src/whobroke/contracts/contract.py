"""Defines a contract: a JSON Schema for one sender and one consumer, with how often each field is filled."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Final, NamedTuple

import msgspec
from msgspec import Meta, Struct

from whobroke.contracts.schemas import validator_of
from whobroke.model.errors import InputError
from whobroke.model.text import shorten

if TYPE_CHECKING:
    from jsonschema import ValidationError

VERSION: Final = 1
TERMS: Final = "x-whobroke"
FILLED: Final = "x-filled"
SENDERS: Final = "x-senders"
TYPES: Final = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
_MOST_ERRORS: Final = 2000
Share = Annotated[float, Meta(ge=0, le=1)]
Name = Annotated[str, Meta(min_length=1)]


class Terms(Struct, forbid_unknown_fields=True, kw_only=True):
    version: int = VERSION
    sender: Name
    consumer: Name
    workflow: str | None = None
    tolerance: Share = 0.0
    """The share of payloads that may break any one rule of the schema."""
    reads: list[str] | None = None
    delegated: bool = False
    """The payload is a brief that the sender gives along the way, and not its output."""
    learnt_from: int | None = None


class Filled(Struct, forbid_unknown_fields=True):
    at_least: Share
    seen: Share | None = None


class Requirement(NamedTuple):
    path: str
    expected: str
    tolerance: float
    is_fill: bool = False
    always: bool = False
    """For a rule on how often a field is filled: whether it always was, or must be."""


class Outcome(NamedTuple):
    """Of one payload."""

    broken: dict[Requirement, str]
    """With what was found instead."""
    skipped: set[Requirement]
    """Rules on how often a field is filled, whose object this payload lacks."""


def filled(value: Any) -> bool:
    return bool(value) or value == 0


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class Contract:
    def __init__(self, schema: Any, place: object) -> None:
        self.schema, self.place = schema, str(place)
        remedy = 'It needs "x-whobroke": {"version": 1, "sender": NAME, "consumer": NAME}. See docs/contracts.md.'
        if not isinstance(schema, dict) or not isinstance(terms := schema.get(TERMS), dict):
            raise InputError(place, "is not a contract", remedy)
        if isinstance(version := terms.get("version"), int) and version > VERSION:
            cause = f"has format version {version}, and this whobroke reads up to {VERSION}"
            raise InputError(place, cause, "Upgrade whobroke. The file was left as it is.")
        try:
            self.terms = msgspec.convert(terms, Terms)
        except msgspec.ValidationError as error:
            raise InputError(place, f"in {TERMS}: {error}", remedy) from None
        self._validator = validator_of(schema, place)
        self.fills = {steps: rule for steps, part in _parts(schema) if (rule := self._fill_rule(steps, part))}

    def _fill_rule(self, steps: tuple[str | None, ...], part: dict[str, Any]) -> Requirement | None:
        path = _path(steps)
        if unknown := [key for key in part if key.lower().startswith(("x-fill", "x_fill")) and key != FILLED]:
            raise InputError(self.place, f"unknown keyword {unknown[0]!r} at {path!r}", f"Did you mean {FILLED!r}?")
        try:
            msgspec.convert(part.get(SENDERS, []), list[str])
            given = msgspec.convert(part.get(FILLED), Filled | Share | None)
        except msgspec.ValidationError as error:
            remedy = f'Write "{FILLED}": {{"at_least": 0.95}}, and a list of names as "{SENDERS}".'
            raise InputError(self.place, f"at {path or 'the top'!r}: {error}", remedy) from None
        least = given.at_least if isinstance(given, Filled) else given
        always = 1 in (least, getattr(given, "seen", None))
        return (
            Requirement(path, f"filled in at least {least * 100:g}% of payloads", 1 - least, True, always)
            if least
            else None
        )

    @cached_property
    def paths(self) -> list[str]:
        """Every field that it speaks of."""
        named = (
            _path((*steps, name))
            for steps, part in _parts(self.schema)
            for name in (*part.get("properties", ()), *part.get("required", ()))
        )
        return list(dict.fromkeys(named))

    def senders_of(self, path: str) -> list[str]:
        """The agents whose output carries a field, the one that writes it first."""
        for name, part in self.schema.get("properties", {}).items():
            if isinstance(part, dict) and SENDERS in part and f"{path}.".startswith((f"{name}.", f"{name}[")):
                return list(part[SENDERS])
        return [self.terms.sender]

    @cached_property
    def senders(self) -> list[str]:
        return list(dict.fromkeys([self.terms.sender, *(s for path in self.paths for s in self.senders_of(path))]))

    def check(self, payload: Any) -> Outcome:
        outcome = Outcome({}, set())
        try:
            for error in islice(self._validator.iter_errors(payload), _MOST_ERRORS):
                for path, expected, actual in _described(error):
                    outcome.broken.setdefault(Requirement(path, expected, self.terms.tolerance), actual)
        except RecursionError:
            outcome.broken[Requirement("", "a payload that can be checked", self.terms.tolerance)] = "nested too deeply"
        except Exception as error:  # Such as a `$ref` that leads nowhere.
            raise InputError(self.place, f"cannot be applied: {error!s:.200}", "Correct the schema.") from None
        for steps, rule in self.fills.items():
            if not (values := _values(payload, steps)):
                outcome.skipped.add(rule)
            elif not all(map(filled, values)):
                outcome.broken[rule] = "missing or null" if None in values else "empty"
        return outcome


def _parts(schema: Any, steps: tuple[str | None, ...] = ()) -> Iterator[tuple[tuple[str | None, ...], dict[str, Any]]]:
    """Each field's own schema. The step None goes into the items of a list."""
    if isinstance(schema, dict):
        yield steps, schema
        for name, part in schema.get("properties", {}).items():
            yield from _parts(part, (*steps, name))
        yield from _parts(schema.get("items"), (*steps, None))


def _path(steps: Iterable[str | None]) -> str:
    path = ""
    for step in steps:
        path = f"{path}[]" if step is None else joined(path, step)
    return path


def _values(payload: Any, steps: tuple[str | None, ...]) -> list[Any]:
    values = [payload]
    for step in steps:
        if step is None:
            values = [item for value in values if isinstance(value, list) for item in value]
        else:
            values = [value.get(step) for value in values if isinstance(value, dict)]
    return values


def _described(error: "ValidationError") -> Iterator[tuple[str, str, str]]:
    """The path, what was expected and what was found. Keys that the schema does not name are one path, `*`."""
    named = set(map(str, error.absolute_schema_path))
    path = _path(None if isinstance(step, int) else step if step in named else "*" for step in error.absolute_path)
    wanted, value = error.validator_value, error.instance
    if error.validator == "required" and isinstance(wanted, list) and isinstance(value, dict):
        yield from ((joined(path, name), "present", "missing") for name in wanted if name not in value)
    elif error.validator == "type":
        yield path, " or ".join(wanted) if isinstance(wanted, list) else str(wanted), TYPES.get(type(value), "null")
    else:
        rule = "" if error.validator == "const" else f"{error.validator or 'absent'} "
        yield path, f"{rule}{_shown(wanted)}", _shown(value)


def _shown(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False, default=str), 80)
