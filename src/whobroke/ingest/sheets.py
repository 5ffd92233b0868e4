"""Reads a table as a spreadsheet saves it, with any common separator, a title or empty rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Final, NamedTuple

from whobroke.ingest.cells import Cell
from whobroke.model.errors import InputError

MAX_BYTES: Final = 256 * 2**20
FENCE: Final = re.compile(r"```\w*\s*")
"""What is left around a table that was copied from a chat or a README."""
_HEADER_WITHIN: Final = 50


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Spreadsheet(NamedTuple):
    path: Path
    header: Row
    rows: list[Row]

    @property
    def place(self) -> str:
        return f"{self.path}:{self.header.line}"

    @property
    def names(self) -> list[str]:
        return [plain_name(name) for name in self.header.cells]

    def find(self, spellings: Collection[str]) -> int | None:
        names = self.names
        return next((names.index(name) for name in spellings if name in names), None)

    def column(self, index: int | None) -> list[Cell]:
        """A column that is not there is empty."""
        return [
            Cell(f"{self.path}:{row.line}", row.cells[index] if index is not None and index < len(row.cells) else "")
            for row in self.rows
        ]


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(path, f"is larger than {MAX_BYTES >> 20} MiB", "Split it.")
        found = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}", "Check the path.") from None
    if found is None or "\0" in str(found):
        raise InputError(path, "is not a text file", 'From a spreadsheet, save it as "CSV UTF-8".')
    return str(found)


def read_sheet(path: Path, known: Collection[str], remedy: str) -> Spreadsheet:
    """The header is the early row with the most `known` names, or else the widest. It also settles the separator."""
    text = read_text(path)
    csv.field_size_limit(MAX_BYTES)

    def as_header(row: Row) -> tuple[int, int]:
        return len({plain_name(cell[:100]) for cell in row.cells}.intersection(known)), row.filled

    def fit(separator: str) -> tuple[int, int]:
        rows = list(islice(_split(text[: 2**20], separator), 200))
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        return max((as_header(row)[0] for row in rows[:_HEADER_WITHIN]), default=0), max(widths.values(), default=0)

    rows: list[Row] = []
    try:
        rows.extend(_split(text, max(",\t;|", key=fit), strict=True))
    except csv.Error as error:
        place = f"{path}:{rows[-1].line + 1 if rows else 1}"
        raise InputError(place, f"a quote is out of place or never closed ({error})", "Correct the quotes.") from None
    if not rows:
        raise InputError(f"{path}:1", "no header row was found: the file is empty", remedy)
    header = max(rows[:_HEADER_WITHIN], key=as_header)
    return Spreadsheet(path, header, [row for row in rows if row.line > header.line and row.cells != header.cells])


def _split(text: str, separator: str, *, strict: bool = False) -> Iterator[Row]:
    """Strict only about a quote that swallows the rest of the file."""
    end = "\0"
    lines = io.StringIO(f"{text}\n{end}" if strict else text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if cells == [end]:
            return
        if cells and cells[-1].endswith(end):
            raise csv.Error("the file ends inside it")
        if any(map(str.strip, cells)) and not (len(cells) == 1 and FENCE.fullmatch(cells[0])):
            yield Row(reader.line_num, [cell.strip() for cell in cells])
