"""Reads a TOML file into typed data, with errors that name the key."""

import re
import tomllib
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from whobroke.model.errors import InputError

T = TypeVar("T")


def read_toml(path: Path, shape: type[T], *, version: int, remedy: str, text: str | None = None) -> T:
    """Read `path`, or `text` that came from it, as `shape`. A file with no `version` has the first."""
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig") if text is None else text)
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}", "Check the path.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(path, f"is not TOML in UTF-8: {error}", remedy) from None
    if isinstance(found := data.get("version"), int) and found > version:
        cause = f"has format version {found}, and this whobroke reads up to {version}"
        raise InputError(path, cause, "Upgrade whobroke. The file was left as it is.")
    _refuse_unknown(path, data, inspect.type_info(shape), "")
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise InputError(path, re.sub(r"\$\.|`", "", _with_name(str(error), data, shape)), remedy) from None


def _with_name(problem: str, data: dict[str, Any], shape: type) -> str:
    """msgspec writes `rules[...]` for an entry of a table. The entry is the one that fails by itself."""
    found = re.search(r"\$\.([\w.]+)\[\.\.\.\]", problem)
    steps = found[1].split(".") if found else []
    for name, entry in reduce(lambda table, step: table[step], steps, data).items() if steps else ():
        try:
            msgspec.convert(data | reduce(lambda inner, step: {step: inner}, steps[::-1], {name: entry}), shape)
        except msgspec.ValidationError as error:
            if str(error) == problem:
                return problem.replace("[...]", f".{name}", 1)
    return problem


def _refuse_unknown(path: Path, data: Any, shape: inspect.Type, prefix: str) -> None:
    if isinstance(shape, inspect.UnionType):
        _refuse_unknown(path, data, shape.types[0], prefix)
    elif isinstance(shape, inspect.StructType) and isinstance(data, dict):
        known = {field.encode_name: field.type for field in shape.fields}
        for key, value in data.items():
            if key not in known:
                close = get_close_matches(key.lower(), known, n=1)
                remedy = f"Did you mean {close[0]!r}?" if close else f"Known here: {', '.join(known)}."
                raise InputError(path, f"unknown setting {prefix + key!r}", remedy)
            _refuse_unknown(path, value, known[key], f"{prefix}{key}.")
    elif isinstance(shape, inspect.DictType) and isinstance(data, dict):
        for key, value in data.items():
            _refuse_unknown(path, value, shape.value_type, f"{prefix}{key}.")
    elif isinstance(shape, inspect.ListType) and isinstance(data, list):
        for value in data:
            _refuse_unknown(path, value, shape.item_type, prefix)
