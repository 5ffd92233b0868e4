"""Scores from a CSV file, keyed by run or by a run attribute."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

from whobroke.ingest.cells import Cell, read_numbers, read_times
from whobroke.ingest.formats.ids import normal_id
from whobroke.model.errors import InputError, Skipped
from whobroke.model.run import Run, Score

_RUN: Final = ("run", "run_id", "trace", "trace_id", "traceid", "id")
_NAME: Final = ("name", "score_name", "metric")
_VALUE: Final = ("value", "score", "label")
_TIME: Final = ("time", "timestamp", "scored_at", "created_at", "date")
_IGNORED: Final = ("comment", "comments", "note", "notes", "remark", "remarks", "explanation", "reason", "")
_MAX_BYTES: Final = 256 * 2**20
_REMEDY: Final = "Give a header row: run_id or a run attribute first, then name and value, or one column per score."


class _Row(NamedTuple):
    line: int
    cells: list[str]


class ScoreFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        header, *rows = _rows(path)
        names = [_plain(name) for name in header.cells]
        key = next((names.index(name) for name in _RUN if name in names), None)
        self._attribute = None if key is not None else next(filter(None, names))
        key = names.index(self._attribute or "") if key is None else key

        def column(index: int) -> list[Cell]:
            return [Cell(f"{path}:{row.line}", row.cells[index] if index < len(row.cells) else "") for row in rows]

        def find(spellings: tuple[str, ...]) -> int | None:
            return next((names.index(name) for name in spellings if name in names), None)

        name, value, time, agent = map(find, (_NAME, _VALUE, _TIME, ("agent",)))
        times = read_times(column(time)) if time is not None else [0] * len(rows)
        agents = [cell.text or None for cell in column(agent)] if agent is not None else [None] * len(rows)
        if name is not None and value is not None:
            columns = [([cell.text.lower() for cell in column(name)], column(value))]
        else:
            others = [
                index for index in range(len(names)) if index not in (key, time, agent) and names[index] not in _IGNORED
            ]
            columns = [([names[index]] * len(rows), column(index)) for index in others]
        self._scores: defaultdict[str, list[Score]] = defaultdict(list)
        self._places: dict[str, str] = {}
        keys = column(key)
        for titles, cells in columns:
            for index, number in _by_name(titles, cells):
                if keys[index].text and (number is not None or cells[index].is_word):
                    label = cells[index].text if number is None else None
                    self._scores[found := self._key(keys[index].text)].append(
                        Score(titles[index], number, times[index], agents[index], label)
                    )
                    self._places.setdefault(found, keys[index].place)
        if not self._scores:
            raise InputError(f"{path}:{header.line}", "the file holds no scores", _REMEDY)

    def _key(self, text: str) -> str:
        return text.lower() if self._attribute else normal_id(text)

    def attach(self, run: Run) -> None:
        keys: tuple[str, ...] = run.trace_ids
        if self._attribute:
            named = run.attributes | ({"conversation": run.conversation} if run.conversation else {})
            keys = tuple(
                value.lower()
                for name, value in named.items()
                if self._attribute in (_plain(name), f"app_{_plain(name)}")
            )
        for key in keys:
            if key in self._scores:
                run.scores = [*run.scores, *self._scores[key]]
                self._places.pop(key, None)

    def finish(self, skipped: Skipped) -> None:
        """Report the rows that matched no run."""
        by = f"the attribute {self._attribute!r}" if self._attribute else "its id"
        if len(self._places) == len(self._scores):
            remedy = "`whobroke runs FILE... --json` shows each run's id and attributes."
            raise InputError(next(iter(self._places.values())), f"no row matches any run by {by}", remedy)
        for key, place in self._places.items():
            skipped.add(place, f"no run has {key!r} as {by}")


def _by_name(titles: list[str], cells: list[Cell]) -> Iterator[tuple[int, float | None]]:
    """Each score's cells are read together, since they share a way of writing numbers."""
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for index, title in enumerate(titles):
        groups[title].append(index)
    for title, indexes in groups.items():
        if title:
            yield from zip(indexes, read_numbers([cells[index] for index in indexes]), strict=True)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _rows(path: Path) -> list[_Row]:
    """The header and what follows it. The separator is the one that gives the most rows of equal width."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(
                path, f"is larger than {_MAX_BYTES >> 20} MiB", "Split it, and give --scores for each part."
            )
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        separator = max("\t;|,", key=lambda each: _agreement(_split(lines[:200], each)))
        rows = _split(lines, separator)
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(
            path, f"cannot be read as CSV in UTF-8 ({error})", 'Check the path, or save it as "CSV UTF-8".'
        ) from None
    filled = [sum(map(bool, row.cells)) for row in rows[:50]]
    keyed = [
        index for index, row in enumerate(rows[:50]) if filled[index] > 1 and set(map(_plain, row.cells)) & set(_RUN)
    ]
    if max(filled, default=0) < 2:
        raise InputError(f"{path}:1", "no header row with at least two columns was found", _REMEDY)
    first = keyed[0] if keyed else filled.index(max(filled))
    return [
        rows[first],
        *(row for row in rows[first + 1 :] if row.cells != rows[first].cells and sum(map(bool, row.cells)) > 1),
    ]


def _split(lines: list[str], separator: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if any(map(str.strip, cells))]


def _agreement(rows: list[_Row]) -> int:
    widths = [len(row.cells) for row in rows if len(row.cells) > 1]
    return max(map(widths.count, set(widths)), default=0)
