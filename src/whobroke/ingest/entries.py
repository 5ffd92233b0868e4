"""Finds the files and objects to read, and opens them."""

import io
import os
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Final

from whobroke.ingest import buckets
from whobroke.model.ahead import in_order
from whobroke.model.places import Entry, Place, Url

_WHOLE: Final = 8 * 2**20
AT_ONCE: Final = 8


def entries_in(places: Sequence[Place], since: int = 0) -> list[Entry]:
    """With `since`, objects in a bucket that were filed before then are left out."""
    found = (each for p in places for each in (buckets.objects(p, since) if isinstance(p, Url) else _files(p)))
    return list({each.place: each for each in found}.values())


def _files(path: Path) -> list[Entry]:
    if not path.is_dir():
        return [Entry(path, path.stat().st_size if path.is_file() else 0, True)]
    return [
        Entry(file, file.stat().st_size)
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not buckets.is_other_signal(file.name)
    ]


def decoded_size(entry: Entry) -> int:
    """An estimate. A gzip file ends with its size, modulo 4 GiB."""
    if not entry.name.endswith((".gz", ".zst")):
        return entry.size
    if isinstance(entry.place, Path) and entry.size > 2**20 and entry.name.endswith(".gz"):
        with suppress(OSError), entry.place.open("rb") as file:
            file.seek(-4, os.SEEK_END)
            return max(3 * entry.size, int(struct.unpack("<I", file.read())[0]))
    return 8 * entry.size


def in_parts(entries: Iterable[Entry], size: int) -> Iterator[list[Entry]]:
    """Neighbours together, until they come to this size when decoded."""
    part, held = [], 0
    for entry in entries:
        part.append(entry)
        if (held := held + decoded_size(entry) + 4096) >= size:
            yield part
            part, held = [], 0
    if part:
        yield part


def fetched(entries: Sequence[Entry]) -> Iterator[tuple[Entry, bytes | None]]:
    """Small objects come with their bytes. Several are asked for at once, since most of the time goes on waiting."""
    if not any(isinstance(each.place, Url) for each in entries):
        yield from ((each, None) for each in entries)
        return
    with ThreadPoolExecutor(AT_ONCE) as pool:
        yield from in_order(pool, fetch_if_small, entries, AT_ONCE)


def fetch_if_small(entry: Entry) -> tuple[Entry, bytes | None]:
    return entry, buckets.fetch(entry.place) if isinstance(entry.place, Url) and entry.size <= _WHOLE else None


def opened(entry: Entry, data: bytes | None = None) -> io.BufferedReader:
    raw: io.RawIOBase
    if data is not None:
        return io.BufferedReader(io.BytesIO(data), 2**16)
    if isinstance(entry.place, Url):
        return io.BufferedReader(buckets.Stream(entry.place, entry.size), _WHOLE)
    if str(entry.place) == "-":
        raw = io.FileIO(sys.stdin.fileno(), closefd=False)
        if raw.seekable() and raw.tell() == os.fstat(raw.fileno()).st_size:
            raw.seek(0)  # It has been read once.
    else:
        raw = io.FileIO(entry.place)
    return io.BufferedReader(raw, 2**20)
