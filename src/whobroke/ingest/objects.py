"""Reads the telemetry in a bucket's objects, of which some may be damaged or gone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from whobroke.ingest import buckets
from whobroke.ingest.entries import AT_ONCE, fetch_if_small, opened
from whobroke.ingest.formats.reader import read_stream
from whobroke.ingest.formats.source import Source
from whobroke.model.ahead import in_order
from whobroke.model.errors import InputError
from whobroke.model.places import Entry
from whobroke.model.telemetry import Span, Telemetry
from whobroke.model.text import share_of_name

_MAX_ID: Final = 200


def read_object(entry: Entry, data: bytes | None, source: Source) -> Iterator[list[Telemetry]]:
    """One damaged object must not hold up all those behind it. One that cannot be fetched is an error."""
    try:
        yield from read_stream(opened(entry, data), source)
    except buckets.UnreachableError:
        raise
    except InputError as error:
        source.skipped.add(error.place, error.cause)


def in_share(items: list[Telemetry], share: float) -> list[Telemetry]:
    """Those of this share of the traces, chosen by their ids, and all that name no trace."""
    return [item for item in items if not item.trace_id or share_of_name(item.trace_id) < share] if share < 1 else items


def storable(items: list[Telemetry], source: Source) -> list[Telemetry]:
    """Those whose ids can be a store's keys. The others are noted as skipped."""
    kept = [item for item in items if _is_storable(item)]
    for _ in range(len(items) - len(kept)):
        source.skip(f"an id has control characters, or more than {_MAX_ID} characters")
    return kept


def _is_storable(item: Telemetry) -> bool:
    ids = item.trace_id + item.span_id
    if type(item) is Span and item.links:
        item.links = [link for link in item.links if link.isprintable() and len(link) <= _MAX_ID]
    return ids.isprintable() and len(ids) <= 2 * _MAX_ID


def traces_in(wanted: Mapping[Entry, Set[str]]) -> Iterator[tuple[str, list[Telemetry] | None]]:
    """What each object holds of the traces that are wanted from it, not yet redacted. None if the object is gone."""
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for found in in_order(pool, _traces_in, wanted.items(), AT_ONCE):
            yield from found.items()


def _traces_in(asked: tuple[Entry, Set[str]]) -> Mapping[str, list[Telemetry] | None]:
    (entry, wanted), found = asked, defaultdict[str, list[Telemetry]](list)
    try:
        for items in read_object(*fetch_if_small(entry), source := Source(entry.name)):
            for item in storable([each for each in items if each.trace_id in wanted], source):
                found[item.trace_id].append(item)
    except buckets.MissingError:
        return dict.fromkeys(wanted)
    return found
