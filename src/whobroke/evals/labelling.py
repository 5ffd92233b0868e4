"""Labelling a judge's sample one output at a time, into the CSV that `eval calibrate` reads."""

import csv
from pathlib import Path
from typing import Final

from whobroke.evals.calibration import COLUMNS, sample_rows, write_rows
from whobroke.evals.results import CheckInfo, Results
from whobroke.model.errors import InputError
from whobroke.model.text import short_id

SAMPLE: Final = 60
Row = dict[str, str]


class Queue:
    def __init__(self, results: Results, check: CheckInfo, path: Path) -> None:
        """The file has only the rows that are labelled."""
        self.path, self.labelled = path, _read(path)
        done = set(map(key_of, self.labelled))
        self.waiting = {key: row for row in sample_rows(results, check, SAMPLE) if (key := key_of(row)) not in done}

    def label(self, key: str, passed: bool) -> None:
        """Nothing happens if that output is labelled already."""
        if row := self.waiting.pop(key, None):
            self._write([*self.labelled, row | {"human": "pass" if passed else "fail"}])

    def take_back(self, key: str) -> None:
        self._write([row for row in self.labelled if key_of(row) != key])

    def _write(self, rows: list[Row]) -> None:
        write_rows(self.path, rows)
        self.labelled = rows


def key_of(row: Row) -> str:
    return short_id(row["input"], row["output"])


def _read(path: Path) -> list[Row]:
    """A file that has been rearranged is left alone, since to write it again would lose that."""
    if not path.exists():
        return []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = filter(any, csv.reader(file))
        if header == COLUMNS:
            return [dict(zip(COLUMNS, row, strict=True)) for row in rows]
    except (ValueError, csv.Error):
        pass
    remedy = "`whobroke eval calibrate` still reads it. To label here again, move it away."
    raise InputError(path, "has been saved with other columns, another separator or another encoding", remedy)
