"""The results and replay records in some folders. A page names one by a digest, so no address can name a path."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Final, NamedTuple

from whobroke.evals.journal import is_results
from whobroke.evals.results import Results
from whobroke.evals.summary import Summary, summarise
from whobroke.evals.tables import load_results
from whobroke.model.errors import InputError
from whobroke.model.text import short_id
from whobroke.queries.api import NotFoundError
from whobroke.replay.record import ReplayRecord, read_record

MOST_FILES: Final = 50
MAX_BYTES: Final = 256 * 2**20
LABELS: Final = ".labels.csv"


class ResultFile(NamedTuple):
    modified: int
    path: Path
    size: int

    @property
    def id(self) -> str:
        return short_id(self.path)

    @property
    def is_replay(self) -> bool:
        return self.path.suffix.lower() == ".json"


def items(places: Sequence[Path]) -> list[ResultFile]:
    """The latest first."""
    paths = (path for place in places for path in (place.iterdir() if place.is_dir() else [place]))
    found = [
        ResultFile((facts := path.stat()).st_mtime_ns, path, facts.st_size)
        for path in dict.fromkeys(paths)
        if path.suffix.lower() in (".jsonl", ".json", ".csv", ".tsv") and path.is_file()
        if not path.name.endswith(LABELS) and path.name[0] != "."
    ]
    return [each for each in sorted(found, reverse=True) if _is_ours(each)][:MOST_FILES]


@lru_cache(maxsize=1000)
def _is_ours(item: ResultFile) -> bool:
    """A table is taken for another tool's results."""
    if item.path.suffix.lower() == ".jsonl":
        return is_results(item.path)
    with item.path.open("rb") as file:
        return not item.is_replay or b'"whobroke_replay"' in file.read(200)


def find(places: Sequence[Path], name: str, *, replay: bool = False) -> ResultFile:
    for item in items(places):
        if item.id == name and item.is_replay == replay:
            return item
    raise NotFoundError("evals", "these results are not there", "The Evals page lists those that are.")


def _within_limit(item: ResultFile) -> Path:
    if item.size > MAX_BYTES:
        remedy = "`whobroke eval report` and `whobroke replay` read it."
        raise InputError(item.path, f"is larger than {MAX_BYTES >> 20} MiB, which is too much for a page", remedy)
    return item.path


@lru_cache(maxsize=2)
def results(item: ResultFile) -> Results:
    return load_results(_within_limit(item))


@lru_cache(maxsize=2 * MOST_FILES)
def summary(item: ResultFile) -> Summary:
    return summarise(results(item))


@lru_cache(maxsize=2 * MOST_FILES)
def record(item: ResultFile) -> ReplayRecord:
    """With the number of its cases, and not what they hold."""
    found = read_record(_within_limit(item))
    found.cases = found.cases[:1] * len(found.cases)
    return found
