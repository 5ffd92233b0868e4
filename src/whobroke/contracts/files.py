"""Reads and writes the folder of contracts, which also holds each sender's recorded inputs."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, Final

from whobroke.contracts.contract import Contract
from whobroke.model.errors import InputError
from whobroke.model.text import short_id

MAX_BYTES: Final = 16 * 2**20


def stem(*names: str) -> str:
    """Names come from traces. Those that a file system might change or confuse get a digest."""
    parts = [re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:60] for name in names]
    return "--".join(parts if parts == list(names) and all(names) else [*filter(None, parts), short_id(*names)])


def inputs_path(folder: Path, sender: str) -> Path:
    return folder / f"{stem(sender)}.inputs.jsonl"


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(path, f"is larger than {MAX_BYTES >> 20} MiB", "Shorten it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}", "Check the path.") from None


def _decoded(data: bytes, path: Path, line: int = 0) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        place = f"{path}:{line or getattr(error, 'lineno', 1)}"
        raise InputError(place, f"is not JSON: {getattr(error, 'msg', error)!s:.200}", "Correct it.") from None


def read_contracts(place: Path) -> list[Contract]:
    """From one file, or from every `.json` in and under a folder."""
    paths = [place] if place.is_file() else sorted(each for each in place.rglob("*") if each.suffix.lower() == ".json")
    try:
        return [Contract(_decoded(_read(path), path), path) for path in paths if not path.name.startswith(".")]
    except RecursionError:
        raise InputError(place, "a contract is nested too deeply", "Flatten it.") from None


def needed_contracts(place: Path) -> list[Contract]:
    if not (found := read_contracts(place)):
        raise InputError(place, "there are no contracts", "`whobroke contract learn` drafts them from healthy runs.")
    return found


@lru_cache(maxsize=4)
def declared(folder: str | None) -> list[Contract]:
    """Those that Monitor watches. They are read once in a process."""
    return read_contracts(Path(folder)) if folder else []


def read_inputs(path: Path) -> list[tuple[Any, list[str]]]:
    """Each with the consumers to which the sender's output went."""
    found = []
    for number, line in enumerate(_read(path).splitlines(), 1):
        if line.strip():
            row = _decoded(line, path, number)
            if not (isinstance(row, dict) and "input" in row and isinstance(row.get("consumers", []), list)):
                raise InputError(f"{path}:{number}", "is not a recorded input", 'Write {"input": ...} on each line.')
            if row.get("whobroke_cases", 1) != 1:
                raise InputError(f"{path}:{number}", "has a newer format than this whobroke reads", "Upgrade whobroke.")
            found.append((row["input"], row.get("consumers", [])))
    return found
