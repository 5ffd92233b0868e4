"""Works out the shape that many payloads have in common."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Final

from whobroke.contracts.contract import TYPES, filled, joined

MAX_DEPTH: Final = 6
MAX_FIELDS: Final = 500
"""Of one object. Past that, keys never seen before are usually ids."""
MAX_ITEMS: Final = 50


class CommonShape:
    """Counts are of payloads, so a long list counts once, and a field of its items only if all of them have it."""

    def __init__(self) -> None:
        self.present = self.objects = 0
        self.ever = 0
        """Payloads in which some item has it."""
        self.filled = bytearray()
        """For each payload that had the object around this field."""
        self.types: Counter[str] = Counter()
        self.flags: set[bool] = set()
        self.fields: dict[str, CommonShape] = {}
        self.items: CommonShape | None = None

    def add(self, values: list[Any], everywhere: bool = True, depth: int = 0) -> None:
        self.present, self.ever = self.present + everywhere, self.ever + bool(values)
        self.filled.append(everywhere and all(map(filled, values)))
        self.types.update({TYPES.get(type(value), "null") for value in values})
        self.flags.update(value for value in values if type(value) is bool)
        if depth >= MAX_DEPTH:
            return
        if objects := [value for value in values if type(value) is dict]:
            for name in (name for each in objects for name in each if name not in self.fields):
                if len(self.fields) < MAX_FIELDS:
                    self.fields[name] = CommonShape()
                    self.fields[name].filled = bytearray(self.objects)
            self.objects += 1
            for name, shape in self.fields.items():
                if found := [each[name] for each in objects if name in each]:
                    shape.add(found, len(found) == len(objects), depth + 1)
                else:
                    shape.filled.append(False)
        if items := [item for value in values if type(value) is list for item in value[:MAX_ITEMS]]:
            self.items = self.items or CommonShape()
            self.items.add(items[:MAX_ITEMS], True, depth + 1)

    def walk(self, path: str = "") -> Iterator[tuple[str, "CommonShape"]]:
        for name, shape in self.fields.items():
            yield joined(path, name), shape
            yield from shape.walk(joined(path, name))
        if self.items:
            yield from self.items.walk(f"{path}[]")
