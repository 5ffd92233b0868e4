"""Reads CSV and Parquet exports, one row at a time."""

import csv
import io
import re
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from typing import Any, Final, TextIO

import msgspec

from whobroke.ingest.cells import Cell, read_times
from whobroke.ingest.formats.source import MAX_DOCUMENT, Source
from whobroke.ingest.sheets import FENCE, plain_name
from whobroke.model.errors import InputError

PARQUET: Final = b"PAR1"
_HEADERS: Final = (
    {"id", "trace_id", "start_time", "type"},
    {"id", "project_id", "timestamp", "name"},
    {"id", "trace_id", "data_type", "name"},
)
"""Of Langfuse's observations, traces and scores."""
_TIMES: Final = ("start_time", "end_time", "timestamp", "created_at", "updated_at")
_HEADER_WITHIN: Final = 20
_ROWS: Final = 256


def export_header(head: str) -> tuple[str, list[str]] | None:
    """The separator and the header's cells, if this text begins an export in CSV."""
    for line in islice(head.lstrip("\ufeff").splitlines(), _HEADER_WITHIN):
        if line.lstrip()[:1] in ("{", "["):
            return None
        for separator in ",;\t|":
            cells = next(csv.reader([line.replace("\0", "")], delimiter=separator, skipinitialspace=True), [])
            if any(wanted <= set(map(_column, cells)) for wanted in _HEADERS):
                return separator, cells
    return None


def _column(cell: str) -> str:
    return plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cell))


def csv_rows(text: TextIO, separator: str, header: list[str], source: Source) -> Iterator[dict[str, Any]]:
    def lines() -> Iterator[str]:
        while line := text.readline(MAX_DOCUMENT + 1):
            if len(line) > MAX_DOCUMENT:
                raise source.too_large()
            source.size += len(line)
            yield line

    csv.field_size_limit(MAX_DOCUMENT)
    reader, names, begun = (
        csv.reader(lines(), delimiter=separator, skipinitialspace=True),
        [*map(_column, header)],
        False,
    )
    try:
        for cells in reader:
            source.line = reader.line_num
            if len(cells) == len(names) and [_column(cell[:100]) for cell in cells[:3]] == names[:3]:
                begun = True
            elif not begun or not any(map(str.strip, cells)) or (len(cells) == 1 and FENCE.fullmatch(cells[0])):
                continue
            elif len(cells) < len(names) or any(cells[len(names) :]):
                source.skip(f"a row has {len(cells)} cells, and the header {len(names)}: it is cut off or misquoted")
            else:
                row = {name: cell.strip() or None for name, cell in zip(names, cells, strict=False)}
                yield row | {name: _time(said, source) for name in _TIMES if (said := row.get(name))}
    except csv.Error as error:
        raise InputError(source.place, f"a quote is never closed ({error})", "Export the file again.") from None


def _time(text: str, source: Source) -> int | str:
    """A spreadsheet saves times in its own way."""
    return text if text[4:5] == "-" else read_times([Cell(source.place, text)])[0]


def parquet_rows(stream: io.BufferedReader, source: Source) -> Iterator[dict[str, Any]]:
    if not find_spec("pyarrow"):
        raise InputError(source.name, "Parquet needs PyArrow", "Install the extra: pip install 'whobroke[cluster]'.")
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(stream if stream.seekable() else io.BytesIO(stream.read()))
        for batch in file.iter_batches(_ROWS):
            fields = (each.with_type(_in_microseconds(each.type)) for each in batch.schema)
            source.size += batch.nbytes
            for row in batch.cast(pyarrow.schema(fields), safe=False).to_pylist(maps_as_pydicts="lossy"):
                source.line += 1
                yield msgspec.to_builtins(row, enc_hook=str)
    except (pyarrow.ArrowException, OSError) as error:
        cause = f"the Parquet data is cut off or damaged ({str(error)[:200]})"
        raise InputError(source.name, cause, "Export or copy the file again, as binary.") from None


def _in_microseconds(kind: Any) -> Any:
    """Python's times hold no nanoseconds."""
    import pyarrow

    if pyarrow.types.is_timestamp(kind):
        return pyarrow.timestamp("us", kind.tz)
    if pyarrow.types.is_list(kind):
        return pyarrow.list_(_in_microseconds(kind.value_type))
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([each.with_type(_in_microseconds(each.type)) for each in kind])
    return kind
