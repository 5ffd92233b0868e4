"""Reads what a person typed into a form or an address."""

from collections.abc import Collection
from typing import Final, TypeVar
from urllib.parse import parse_qsl

from whobroke.model.clock import time_argument
from whobroke.model.errors import InputError

MAX_TEXT: Final = 2000
_MAX_FIELDS: Final = 100
_EMPTY: Final = "is empty"
T = TypeVar("T", bound=str)
LABELS: Final = {
    "reason": "Why",
    "shown_by": "What shows it",
    "override": "Why go ahead",
    "component": "Component",
    "kind": "Kind of change",
    "at": "In effect from",
    "for": "For",
    "name": "Name",
    "value": "Value",
    "other": "The other run's id",
    "text": "Words, or a trace id",
    "since": "From",
    "until": "Before",
    **{
        name: name.capitalize()
        for name in ("status", "label", "score", "finding", "agent", "expected", "comment", "note")
    },
}
"""What forms call their fields. An error uses the same words."""


def in_a_form(error: InputError) -> str:
    """The error as a page says it. A command's option is called by the label of the field that stands for it."""
    label = LABELS.get(error.place.lstrip("-"))
    if error.cause == _EMPTY:
        return f"Please fill in “{label or error.place}”."
    return f"{f'“{label}”' if label else error.place}: {error.cause}. {error.remedy}"


class Fields:
    def __init__(self, encoded: bytes) -> None:
        try:
            pairs = parse_qsl(encoded.decode(errors="replace"), max_num_fields=_MAX_FIELDS)
        except ValueError:
            raise InputError("the form", f"has more than {_MAX_FIELDS} fields", "Start from its page again.") from None
        self.pairs = [(name, value) for name, value in pairs if value.strip()]

    def exact(self, name: str) -> str:
        return next((value for key, value in self.pairs if key == name), "")

    def every(self, name: str) -> list[str]:
        found = [value.strip() for key, value in self.pairs if key == name]
        if any(len(value) > MAX_TEXT for value in found):
            raise InputError(name, f"is longer than {MAX_TEXT:,} characters", "Shorten it.")
        return found

    def text(self, name: str) -> str:
        return next(iter(self.every(name)), "")

    def needed(self, name: str) -> str:
        if not (value := self.text(name)):
            raise InputError(name, _EMPTY, "Fill it in.")
        return value

    def choice(self, name: str, options: Collection[T]) -> T:
        if (found := next((each for each in options if each == self.text(name).lower()), None)) is None:
            raise InputError(
                name, f"{self.text(name)!r:.60} is not a choice here", f"Give one of: {', '.join(options)}."
            )
        return found

    def number(self, name: str) -> int:
        text = self.text(name) or "0"
        if not (text.isdecimal() and len(text) < 10):
            raise InputError(name, f"{text!r:.60} is not a whole number", "Correct the address.")
        return int(text)

    def time(self, name: str) -> int | None:
        try:
            return time_argument(text) if (text := self.text(name)) else None
        except ValueError as error:
            raise InputError(name, "cannot be read", str(error)) from None
