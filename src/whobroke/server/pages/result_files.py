"""Finds the results and replay records in some folders. A page names one by a digest, so no address can name a path."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Final, NamedTuple

from whobroke.evals.journal import is_results
from whobroke.evals.labelling import LABELS, labelled_results
from whobroke.evals.results import Results
from whobroke.evals.summary import Summary, summarise
from whobroke.model.errors import InputError
from whobroke.model.text import short_id
from whobroke.queries.api import NotFoundError
from whobroke.replay.record import ReplayRecord, read_record

MOST_FILES: Final = 50
MAX_BYTES: Final = 256 * 2**20


class ResultFile(NamedTuple):
    modified: int
    path: Path
    size: int
    inode: int
    labelled: int
    """When labels beside it last changed."""

    @property
    def id(self) -> str:
        """It stays with the results when a new run of their suite moves them to another name."""
        return _id_of(self)

    @property
    def is_replay(self) -> bool:
        return self.path.suffix.lower() == ".json"


def items(places: Sequence[Path]) -> list[ResultFile]:
    """The latest first."""
    paths = [path for place in places for path in (place.iterdir() if place.is_dir() else [place])]
    labels = (each for folder in {path.parent for path in paths} for each in folder.glob(f"*{LABELS}"))
    labelled = max((each.stat().st_mtime_ns for each in labels), default=0)
    found = [
        ResultFile((facts := path.stat()).st_mtime_ns, path, facts.st_size, facts.st_ino, labelled)
        for path in dict.fromkeys(paths)
        if path.suffix.lower() in (".jsonl", ".json", ".csv", ".tsv") and path.is_file()
        if not path.name.endswith(LABELS) and path.name[0] != "."
    ]
    return [each for each in sorted(found, reverse=True) if _is_ours(each)][:MOST_FILES]


@lru_cache(maxsize=1000)
def _id_of(item: ResultFile) -> str:
    if item.path.suffix.lower() != ".jsonl":
        return short_id(item.path)
    with item.path.open("rb") as file:  # Its first bytes say when the run started.
        return short_id(item.inode, file.read(200))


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
    return labelled_results(_within_limit(item))


@lru_cache(maxsize=2 * MOST_FILES)
def summary(item: ResultFile) -> Summary:
    return summarise(results(item))


@lru_cache(maxsize=2 * MOST_FILES)
def record(item: ResultFile) -> ReplayRecord:
    """With the number of its cases, and not what they hold."""
    found = read_record(_within_limit(item))
    found.cases = found.cases[:1] * len(found.cases)
    return found
