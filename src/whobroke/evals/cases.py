"""Defines a case, and reads cases from code, JSON Lines or CSV."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Final, TypeAlias

import msgspec

from whobroke.evals.data import as_text, digest
from whobroke.ingest.jsontext import parsed
from whobroke.ingest.privacy import without_secrets
from whobroke.ingest.sheets import FENCE, plain_name, read_sheet, read_text
from whobroke.model.errors import InputError
from whobroke.model.verdict import SignalLimit

MAX_CASES: Final = 1_000_000
_SPELLINGS: Final = {
    "id": ("id", "case", "case_id"),
    "input": ("input", "inputs", "question", "prompt", "query"),
    "expected": ("expected", "expected_output", "expected_answer", "reference", "ground_truth", "answer", "target"),
    "route": ("route", "expected_route"),
    "tools": ("tools", "expected_tools"),
    "expected_of": ("expected_of",),
    "labels": ("labels",),
    **{name: (name,) for name in ("earlier_turns", "tool_results", "signal_limits")},
}
_REMEDY: Final = "Each case needs `input`, and may have `id`, `expected`, `route`, `tools` and `expected_of`."


class ToolAnswer(msgspec.Struct, omit_defaults=True):
    """What a tool answered in a recorded run."""

    tool: str
    arguments: Any = None
    result: Any = None
    error: str | None = None


_RECORDED: Final = {
    "earlier_turns": list[dict[str, Any]],
    "tool_results": list[ToolAnswer],
    "signal_limits": list[SignalLimit],
}


@dataclass(frozen=True)
class Case:
    input: Any
    expected: Any = None
    _: KW_ONLY
    id: str = ""
    labels: Mapping[str, Any] = field(default_factory=dict)
    route: Sequence[str] | None = None
    tools: Sequence[Any] | None = None
    expected_of: Mapping[str, Any] = field(default_factory=dict)
    """What single agents should give along the way."""
    earlier_turns: Sequence[Mapping[str, Any]] = ()
    """The conversation before `input`, as messages with a `role` and a `content`."""
    tool_results: Sequence[ToolAnswer] = ()
    signal_limits: Sequence[SignalLimit] = ()

    @property
    def digest(self) -> str:
        return digest([self.input, self.expected, self.route, self.tools, self.expected_of, *self.recorded.values()])

    @property
    def recorded(self) -> dict[str, Any]:
        """What it keeps of a real run, as plain data."""
        return {name: msgspec.to_builtins(list(value)) for name in _RECORDED if (value := getattr(self, name))}


Cases: TypeAlias = str | PathLike[str] | Iterable[Case | Mapping[str, Any]]


def beside(folder: Path, file: str | PathLike[str]) -> Path:
    """A file is looked for in the suite's folder, and then in the current one."""
    return Path(file) if Path(file).exists() and not (folder / file).exists() else folder / file


def read_cases(given: Cases, folder: Path, place: str) -> list[Case]:
    """Each with an id of its own."""
    if isinstance(given, str | PathLike):
        path = beside(folder, given)
        place, placed = str(path), _sheet(path) if path.suffix.lower() in (".csv", ".tsv", ".txt") else _json(path)
    else:
        placed = ((f"{place}, case {number}", each) for number, each in enumerate(given, 1))
    cases: dict[str, Case] = {}
    unnamed: Counter[str] = Counter()
    for where, each in placed:
        case = each if isinstance(each, Case) else _case(where, each)
        name = "" if case.id is None else as_text(case.id)
        if (safe := without_secrets(name)) != name or not name:
            unnamed[name := safe or _name(case.input)] += 1
            name += f" #{unnamed[name]}" if unnamed[name] > 1 else ""
        if name in cases:
            raise InputError(where, f"a second case has the id {name!r}", "Give each case its own id.")
        if len(cases) >= MAX_CASES:
            raise InputError(place, f"there are more than {MAX_CASES:,} cases", "Split the suite.")
        cases[name] = replace(case, id=name, route=_names(case.route), tools=_names(case.tools))
    if not cases:
        raise InputError(place, "there are no cases", _REMEDY)
    return list(cases.values())


def _name(given: Any) -> str:
    """From the input, so that it stays the same when cases are added or sorted."""
    text = " ".join(without_secrets(as_text(given)).split())
    return text if 0 < len(text) <= 40 else f"{text[:32]}…{digest(given)[:6]}"


def _names(listed: Any) -> Any:
    """A cell may hold "triage > billing" or "search, book"."""
    if isinstance(listed, str):
        return [name for name in re.split(r"\s*(?:-?>|→|[,;|])\s*", listed.strip()) if name]
    return listed


def _case(place: str, row: Any) -> Case:
    """Other fields with a short value become labels."""
    if not isinstance(row, Mapping):
        raise InputError(place, f"a case is a Case or an object, and this is {type(row).__name__}", _REMEDY)
    keys = {plain_name(str(key)): key for key in row}
    if type(version := row.get("whobroke_cases", 1)) is not int or version > 1:
        raise InputError(place, f"has format version {version}, and this whobroke reads up to 1", "Upgrade whobroke.")
    fields = {
        name: row[keys.pop(found)]
        for name, spellings in _SPELLINGS.items()
        if (found := next((each for each in spellings if each in keys), None))
    }
    if "input" not in fields:
        raise InputError(place, f"there is no input, only {', '.join(map(repr, list(row)[:8])) or 'nothing'}", _REMEDY)
    shapes: dict[str, Any] = {"labels": Mapping, "expected_of": Mapping, "route": list | str, "tools": list | str}
    for name, shape in shapes.items():
        if fields.get(name) is None:
            fields.pop(name, None)
        elif not isinstance(fields[name], shape):
            raise InputError(place, f"{name!r} must be {'an object' if shape is Mapping else 'a list'}", _REMEDY)
    for name in fields.keys() & _RECORDED:
        try:
            fields[name] = msgspec.convert(fields[name] or [], _RECORDED[name])
        except msgspec.ValidationError as error:
            raise InputError(place, f"{name!r} cannot be read: {error}", "See docs/evals.md.") from None
    others = {
        name: row[key]
        for name, key in keys.items()
        if name not in ("whobroke_cases", "") and isinstance(row[key], str | int) and len(str(row[key])) <= 48
    }
    fields["labels"] = others | dict(fields.get("labels", {}))
    return Case(**fields)


def _json(path: Path) -> Iterator[tuple[str, Any]]:
    """Objects one after another, on one line each or more, or an array of them."""
    text, decode, blank = read_text(path), json.JSONDecoder().raw_decode, re.compile(rf"\s*(?:{FENCE.pattern})?")
    at, line, counted = 0, 1, 0
    while (at := blank.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        try:
            found, at = decode(text, at)
        except (ValueError, RecursionError) as error:
            cause = f"is not JSON: {getattr(error, 'msg', 'it is nested too deeply, or a number is too long')}"
            raise InputError(f"{path}:{line}", cause, "Write one JSON object to a line, or name a CSV .csv.") from None
        if isinstance(found, list):
            yield from ((f"{path}, case {number}", each) for number, each in enumerate(found, 1))
        else:
            yield f"{path}:{line}", found


def _sheet(path: Path) -> Iterator[tuple[str, Any]]:
    """A cell may hold JSON. The columns `input.city` and `input.date` make one object."""
    sheet = read_sheet(path, [each for spellings in _SPELLINGS.values() for each in spellings], _REMEDY)
    for row in sheet.rows:
        if any(row.cells[len(sheet.header.cells) :]):
            raise InputError(f"{path}:{row.line}", "has more cells than the header", "Quote text that holds a comma.")
        case: dict[str, Any] = {}
        for title, cell in zip(sheet.header.cells, row.cells, strict=False):
            outer, _, inner = title.partition(".")
            value = parsed(cell) if cell[:1] in ("{", "[") else cell.replace("\r\n", "\n")
            if cell and inner and isinstance(case.get(outer := plain_name(outer), {}), dict) and outer in _SPELLINGS:
                case.setdefault(outer, {})[inner] = value
            elif cell:
                case[title] = value
        yield f"{path}:{row.line}", case
