"""Turns whatever a target takes or gives into the plain data that a trace would show."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any, Final

from whobroke.ingest.jsontext import parsed
from whobroke.model.text import shorten

ABSENT: Final[Any] = object()
_MAX_DEPTH: Final = 64
_SCALARS: Final = frozenset({str, int, float, bool, type(None)})


def plain(value: Any, _within: tuple[int, ...] = ()) -> Any:
    if type(value) in _SCALARS:
        return value
    if len(_within) > _MAX_DEPTH or id(value) in _within:
        return "…"
    within = (*_within, id(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item, within) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, within) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, within) for item in value), key=repr)
    return plain(_opened(value), within)


def _opened(value: Any) -> Any:
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "__dict__") and str(value) == object.__repr__(value):  # Its text would hold its address.
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return str(str(value).encode(errors="replace"), "utf-8")


def as_text(value: Any) -> str:
    """Fit for a UTF-8 file."""
    data = plain(value)
    return (data if type(data) is str else json.dumps(data, ensure_ascii=False)).encode(errors="replace").decode()


def quoted(value: Any) -> str:
    return shorten(json.dumps(plain(value), ensure_ascii=False), 2000)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]


def pick(value: Any, path: str | None) -> Any:
    """The field at a dotted path, also inside JSON text, or else `ABSENT`."""
    data = plain(value)
    for name in path.split(".") if path else ():
        data = parsed(data.strip()) if type(data) is str else data
        if type(data) is list and name.isdecimal() and int(name) < len(data):
            data = data[int(name)]
        elif type(data) is dict and name in data:
            data = data[name]
        else:
            return ABSENT
    return data


def typed(value: Any) -> Any:
    """Traces and spreadsheets hold a number or a flag as text."""
    if type(value) is str and len(value) < 40:
        try:
            found = json.loads(value.lower())
        except ValueError:
            return value
        return found if type(found) in (int, float, bool) else value
    return value
