"""Records people's labels for a judge's sample, in the CSV that `eval calibrate` reads."""

import csv
from pathlib import Path
from typing import Final

from whobroke.evals.calibration import COLUMNS, calibrate, judge_in, sample_rows, write_rows
from whobroke.evals.results import CheckInfo, Results
from whobroke.evals.tables import load_results
from whobroke.model.errors import InputError
from whobroke.model.text import short_id

SAMPLE: Final = 60
LABELS: Final = ".labels.csv"
Row = dict[str, str]


class Queue:
    def __init__(self, results: Results, check: CheckInfo, path: Path, size: int = SAMPLE) -> None:
        """The file has only the rows that are labelled."""
        self.path, self.labelled = path, _read(path)
        done = set(map(key_of, self.labelled))
        self.waiting = {key: row for row in sample_rows(results, check, size) if (key := key_of(row)) not in done}

    @property
    def outputs(self) -> int:
        """How many have a label."""
        return len(set(map(key_of, self.labelled)))

    def label(self, key: str, passed: bool) -> bool:
        """Whether someone else has labelled it otherwise. Both labels are then kept."""
        verdict, earlier = "pass" if passed else "fail", [row for row in self.labelled if key_of(row) == key]
        row = self.waiting.pop(key, None) or next(iter(earlier), None)
        if not row or verdict in [each["human"] for each in earlier]:
            return False
        self._write([*self.labelled, row | {"human": verdict}])
        return bool(earlier)

    def take_back(self, key: str) -> None:
        """The last label of that output."""
        last = max((at for at, row in enumerate(self.labelled) if key_of(row) == key), default=None)
        self._write([row for at, row in enumerate(self.labelled) if at != last])

    def _write(self, rows: list[Row]) -> None:
        write_rows(self.path, rows)
        self.labelled = rows


def labels_path(results: Path, check: CheckInfo) -> Path:
    """Labels lie beside the results. They hold for any results there that have the same rubric and model."""
    ending = f"-{short_id(check.judge, check.agent, check.name)}{LABELS}"
    own = results.with_name(results.stem + ending)
    return own if own.exists() else min(results.parent.glob(f"*{ending}"), default=own)


def labelled_results(path: Path) -> Results:
    """A file of results, with the labels that were given on the pages for each judge that has no others."""
    results = load_results(path)
    for check in (each for each in results.header.checks if each.judge and not each.agreement):
        if (labels := labels_path(path, check)).exists() and len(labels.read_bytes().splitlines()) > 1:
            check.agreement, check.stale_labels = calibrate(labels).confusion, False
    return results


def write_sample(results: Path, size: int, judge: str | None, path: Path) -> int:
    """Rows that were labelled on the pages come first, with their labels."""
    check = judge_in(found := load_results(results), judge)
    queue = Queue(found, check, labels_path(results, check), size)
    rows = [*queue.labelled, *list(queue.waiting.values())[: max(0, size - queue.outputs)]]
    if path.exists():
        raise InputError(path, "already exists", "Give a new name, so that no labels are lost.")
    write_rows(path, rows)
    return len(rows)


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
