"""Reads scores from a CSV file, keyed by run or by a run attribute."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from whobroke.ingest.cells import Cell, read_numbers, read_times
from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.sheets import plain_name, read_sheet
from whobroke.model.errors import InputError, Skipped
from whobroke.model.run import Run, Score

_RUN: Final = ("run", "run_id", "trace", "trace_id", "traceid", "id")
_NAME: Final = ("name", "score_name", "metric")
_VALUE: Final = ("value", "score", "label")
_TIME: Final = ("time", "timestamp", "scored_at", "created_at", "date")
_IGNORED: Final = ("comment", "comments", "note", "notes", "remark", "remarks", "explanation", "reason", "")
_REMEDY: Final = "Give a header row: run_id or a run attribute first, then name and value, or one column per score."


class ScoreFile:
    def __init__(self, path: Path) -> None:
        sheet = read_sheet(path, (*_RUN, *_NAME, *_VALUE), _REMEDY)
        if sheet.header.filled < 2:
            raise InputError(sheet.place, "no header row with at least two columns was found", _REMEDY)
        sheet = sheet._replace(rows=[row for row in sheet.rows if row.filled > 1])
        names, rows, column, key = sheet.names, sheet.rows, sheet.column, sheet.find(_RUN)
        self._attribute = None if key is not None else next(filter(None, names), "")
        key = names.index(self._attribute or "") if key is None else key
        name, value, time, agent = map(sheet.find, (_NAME, _VALUE, _TIME, ("agent",)))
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
            raise InputError(sheet.place, "the file holds no scores", _REMEDY)

    def _key(self, text: str) -> str:
        return text.lower() if self._attribute else normal_id(text)

    def attach(self, run: Run) -> list[str]:
        """Returns the keys that matched."""
        keys: tuple[str, ...] = run.trace_ids
        if self._attribute:
            named = run.attributes | ({"conversation": run.conversation} if run.conversation else {})
            keys = tuple(
                value.lower()
                for name, value in named.items()
                if self._attribute in (plain_name(name), f"app_{plain_name(name)}")
            )
        for key in (matched := [key for key in keys if key in self._scores]):
            run.scores = [*run.scores, *self._scores[key]]
            self.note_match(key)
        return matched

    def note_match(self, key: str) -> None:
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
