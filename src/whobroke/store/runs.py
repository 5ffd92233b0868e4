"""Stores the measured runs. All of this can be rebuilt from the telemetry."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import msgspec
from msgspec.structs import replace

from whobroke.measure.facets import terms_of
from whobroke.measure.record import Record, RunBrief, is_judged, lot_of
from whobroke.model.clock import HOUR, LATEST, MINUTE
from whobroke.model.compression import compress, decompress
from whobroke.model.packing import pack
from whobroke.store.database import AMONG, Store
from whobroke.store.judged_runs import IDLE, SPARED
from whobroke.store.receiving import CONVERSATION, RESPONSE
from whobroke.store.traces import Group, Trace

_record: Final = msgspec.msgpack.Decoder(Record).decode
_brief: Final = msgspec.msgpack.Decoder(RunBrief).decode
_NUMBERED: Final = "number IN (SELECT value FROM json_each(?7))"
_NUMBER_BITS: Final = 35
_TOGETHER: Final = 10
_DISCARDED, STALE = 0, 1
"""Times at which to measure that are long past, so that new traces go first."""
Cursor = tuple[int, str]
"""A run's place in the order of runs."""


class Measured(NamedTuple):
    traces: list[Trace]
    responses: list[tuple[int, str]]
    row: tuple[Any, ...] | None = None
    """None if the traces are no run."""

    @property
    def end(self) -> int:
        return int(self.row[2]) if self.row else 0


def measured(group: Group, record: Record, brief: RunBrief, now: int) -> Measured:
    """The run loses its text here, once its words have been taken for the index."""
    run, first, terms = record.run, group.traces[0], terms_of(record)
    run.drop_payloads()
    workflow, live = brief.workflow.encode(errors="replace").decode(), abs(now - run.end) < HOUR
    facts = first.start, first.id, run.end, workflow, run.status, run.conversation and ascii(run.conversation), live
    sampling = lot_of(run.id) if is_judged(run) else IDLE, None if record.asked is None else pack(record.asked)
    named = [*group.responses, *([(first.number, f"{CONVERSATION}{run.conversation!a}")] if run.conversation else ())]
    return Measured(group.traces, named, (*facts, pack(brief), compress(pack(record)), terms, *sampling))


def save(store: Store, batch: list[Measured]) -> None:
    """Those whose traces have changed since they were read are left out. They are still due."""
    with store.writing():
        asked = f"SELECT number, revision FROM traces WHERE number IN {AMONG}"
        current = dict(store.rows(asked, [trace.number for each in batch for trace in each.traces]))
        groups = [each for each in batch if all(current.get(t.number) == t.revision for t in each.traces)]
        groups.sort(key=lambda each: each.traces[0].start)  # The index of facets is quick only in order.
        traces = [trace for group in groups for trace in group.traces]
        old = remove(store, [trace.run for trace in traces if trace.run])
        number = store.value("SELECT seq FROM sqlite_sequence WHERE name = 'runs'") or 0
        fresh, places = [], []
        kept = {
            trace for (trace,) in store.rows(f"SELECT trace FROM spared WHERE trace IN {AMONG}", [t.id for t in traces])
        }
        for group in groups:
            if row := group.row:
                fresh.append((number := number + 1, *row[:-2], SPARED if row[1] in kept else row[-2], row[-1]))
            places += [(trace.number, number if row else None) for trace in group.traces]
        store.insert("INTO runs", fresh)
        store.rows(
            """UPDATE traces SET due = NULL, revision = revision + 1, run = json_extract(value, '$[1]')
            FROM json_each(?) WHERE number = json_extract(value, '$[0]')""",
            places,
        )
        named = [pair for group in groups for pair in group.responses]
        # A run's conversation and model responses may be known only now, and their scores may have come first.
        unseen = """SELECT json_extract(value, '$[0]') AS own FROM json_each(?)
            JOIN traces ON traces.id = json_extract(value, '$[1]')
            WHERE NOT EXISTS (SELECT 1 FROM responses WHERE trace = own AND responses.id = traces.id)"""
        store.rows(f"UPDATE traces SET due = {STALE}, revision = revision + 1 WHERE number IN ({unseen})", named)
        store.insert("OR IGNORE INTO responses", named)
        if scored := [trace.id for trace in traces if trace.id.startswith(RESPONSE)]:
            owners = f"SELECT trace FROM responses WHERE id IN {AMONG}"
            store.rows(f"UPDATE traces SET due = {STALE}, revision = revision + 1 WHERE number IN ({owners})", scored)
        store.count("runs", len(fresh))
        store.count("revision", bool(fresh or old))


def pass_over(store: Store, traces: list[Trace]) -> None:
    """These cannot be measured again, since their spans are gone. What was measured of them before stays."""
    asked = """UPDATE traces SET due = NULL FROM json_each(?)
        WHERE number = json_extract(value, '$[0]') AND revision = json_extract(value, '$[1]')"""
    with store.writing():
        store.rows(asked, [(trace.number, trace.revision) for trace in traces])


def remove(store: Store, numbers: list[int]) -> int:
    gone = len(store.rows(f"DELETE FROM runs WHERE number IN {AMONG} RETURNING 1", numbers)) if numbers else 0
    if gone:
        store.count("runs", -gone)
    return gone


def mark_stale(store: Store, since: int) -> None:
    """Have the runs from then on measured again."""
    store.rows("UPDATE traces SET due = ?, revision = revision + 1 WHERE start >= ? AND due IS NULL", STALE, since)


def discard_all(store: Store) -> None:
    store.rows("DELETE FROM runs")
    store.note("runs", 0)
    store.count("revision")
    store.note("unreadable", 0)
    store.rows("UPDATE traces SET due = ?, revision = revision + 1, run = NULL", _DISCARDED)


def recomputing(store: Store) -> list[str]:
    """The user's signals that only some runs have yet been measured for, and that are therefore not to be judged."""
    names: list[str] = msgspec.msgpack.decode(store.fact("recomputing") or pack([]))
    return names


def note_rewritten(store: Store) -> None:
    """Past runs have gained or lost a signal, so the next tick judges the history from its beginning."""
    store.count("rewritten")
    store.count("revision")


def rebuilding(store: Store) -> bool:
    return bool(store.value("SELECT 1 FROM traces WHERE due <= ? LIMIT 1", _DISCARDED))


def backlog(store: Store, now: int = LATEST) -> int:
    """How many traces wait to be measured."""
    return int(store.value("SELECT count(*) FROM traces WHERE due <= ?", now))


def spared(store: Store) -> set[str]:
    return {trace for (trace,) in store.rows("SELECT trace FROM spared")}


def page(
    store: Store,
    before: Cursor,
    since: int,
    limit: int,
    *,
    workflow: str | None = None,
    status: str | None = None,
    terms: Sequence[Sequence[str]] = (),
) -> list[tuple[Cursor, Record]]:
    """The latest first. Of each list in `terms`, a run must have one."""
    with store.reading():
        among = _having(store, terms, before[0], since, limit) if terms else None
        source = "INDEXED BY runs_by_start WHERE ?7 IS NULL" if among is None else f"NOT INDEXED WHERE {_NUMBERED}"
        chosen = store.rows(
            f"""SELECT start, first, number FROM runs {source} AND (start, first) < (?1, ?2) AND start >= ?3
            AND (?4 IS NULL OR workflow = ?4) AND (?5 IS NULL OR status = ?5)
            ORDER BY start DESC, first DESC LIMIT ?6""",
            *(*before, since, workflow, status, limit, among),
        )
        found = numbered(store, [number for _, _, number in chosen])
    return [((start, first), found[number]) for start, first, number in chosen]


def count_having(store: Store, terms: Sequence[Sequence[str]], since: int, until: int) -> int:
    """By the index alone, which goes by whole minutes and may hold a few runs that only seem to fit."""
    if not terms:
        return int(store.value("SELECT count(*) FROM runs WHERE start >= ? AND start < ?", since, until))
    low, high = (time // MINUTE << _NUMBER_BITS for time in (since, until))
    return int(store.value("SELECT count(*) FROM facets(?) WHERE rowid BETWEEN ? AND ?", _query(terms), low, high))


def _query(terms: Sequence[Sequence[str]]) -> str:
    return " AND ".join(f"({' OR '.join(each)})" for each in terms)


def _having(store: Store, terms: Sequence[Sequence[str]], before: int, since: int, limit: int) -> list[int]:
    """The numbers of the matching runs in whole minutes, back to where `limit` of them are sure to be earlier."""
    query = _query(terms)
    low, own = (time // MINUTE << _NUMBER_BITS for time in (since, before))
    asked, mask = "SELECT rowid FROM facets(?) WHERE rowid BETWEEN ? AND ?", (1 << _NUMBER_BITS) - 1
    found = [place for (place,) in store.rows(f"{asked} ORDER BY rowid DESC LIMIT ?", query, low, own - 1, limit + 1)]
    minutes = [own, *([found[-1] & ~mask] if len(found) > limit else [])]
    found += [place for start in minutes for (place,) in store.rows(asked, query, start, start | mask)]
    return [place & mask for place in found]


def numbered(store: Store, numbers: list[int]) -> dict[int, Record]:
    rows = store.rows(f"SELECT number, record FROM runs WHERE number IN {AMONG}", numbers)
    return {number: _record(decompress(data)) for number, data in rows}


def start_of_latest(store: Store, count: int) -> int:
    return store.value("SELECT start FROM runs ORDER BY start DESC LIMIT 1 OFFSET ?", count - 1) or 0


def count_before(store: Store, start: int) -> int:
    return int(store.value("SELECT count(*) FROM runs WHERE start < ?", start))


def earlier_turns(store: Store, conversation: str, first: Cursor) -> int:
    asked = "SELECT count(*) FROM runs WHERE conversation = ? AND (start, first) < (?, ?)"
    return int(store.value(asked, ascii(conversation), *first))


def briefs(store: Store, since: int, until: int, most: int, workflow: str | None = None) -> list[RunBrief]:
    """The latest runs that ended in this time, the oldest first."""
    which = "?4 IS NULL" if workflow is None else "workflow = ?4"
    asked = f"SELECT pulse, end FROM runs WHERE end BETWEEN ?1 AND ?2 AND {which} ORDER BY end DESC LIMIT ?3"
    return [replace(_brief(data), end=end) for data, end in reversed(store.rows(asked, since, until, most, workflow))]


def judge_at(store: Store, ends: Mapping[str, int]) -> None:
    """Have the runs of these traces judged as if they had ended at these times. Their spans stay as they are."""
    moved = store.rows(
        f"""UPDATE runs SET end = json_extract(value, '$[1]')
        FROM json_each(?) CROSS JOIN traces ON traces.id = json_extract(value, '$[0]')
        WHERE runs.number = traces.run AND abs(end - json_extract(value, '$[1]')) > {4 * MINUTE} RETURNING 1""",
        list(ends.items()),
    )
    store.count("revision", bool(moved))


def measured_after(store: Store, number: int, behind: int, most: int) -> list[tuple[int, RunBrief]]:
    """In the order in which they were last measured, from no further back than `behind`."""
    asked = """SELECT number, pulse FROM runs WHERE number > max(?, (SELECT max(number) FROM runs) - ?)
        ORDER BY number LIMIT ?"""
    return [(found, _brief(data)) for found, data in store.rows(asked, number, behind, most)]


def workflows(store: Store, most: int) -> list[str]:
    names, last = list[str](), ""
    while len(names) < most and (last := store.value("SELECT min(workflow) FROM runs WHERE workflow > ?", last)):
        names.append(last)
    return names


def last_ending(store: Store, workflow: str, until: int) -> tuple[int, bool]:
    """When the workflow's latest run ended, or 0, and whether it came as it happened."""
    asked = "SELECT end, live FROM runs WHERE workflow = ? AND end <= ? ORDER BY end DESC LIMIT 1"
    return next(iter(store.rows(asked, workflow, until)), (0, False))


def traffic(store: Store, workflow: str, since: int, until: int) -> list[tuple[int, int]]:
    """For each minute in which runs ended, the last such time and their number."""
    asked = f"""SELECT max(end), count(*) FROM runs WHERE workflow = ? AND end BETWEEN ? AND ?
        GROUP BY end / {MINUTE} ORDER BY 1"""
    return store.rows(asked, workflow, since, until)


def turns_of(store: Store, conversation: str, skip: int, most: int) -> tuple[list[str], int]:
    """The first trace ids of some of a conversation's runs, in order, and how many runs it has in all."""
    asked, name = "FROM runs WHERE conversation = ?", ascii(conversation)
    found = store.rows(f"SELECT first {asked} ORDER BY start, first LIMIT ? OFFSET ?", name, most, skip)
    return [first for (first,) in found], int(store.value(f"SELECT count(*) {asked}", name))


def turns_before(store: Store, conversation: str, start: int, most: int) -> list[str]:
    """The first trace ids of a conversation's latest runs before that time."""
    asked = "SELECT first FROM runs WHERE conversation = ? AND start < ? ORDER BY start DESC LIMIT ?"
    return [first for (first,) in store.rows(asked, ascii(conversation), start, most)]


def sample(store: Store, workflow: str, since: int, until: int, most: int) -> list[str]:
    """The first trace ids of some runs that did not fail: all if they are few, and else small batches over the time."""
    asked = """SELECT end, first FROM runs INDEXED BY runs_by_workflow
        WHERE workflow = ? AND end BETWEEN ? AND ? AND status = 'ok' ORDER BY end {} LIMIT ?"""
    name = workflow.encode(errors="replace").decode()
    with store.reading():
        found = store.rows(asked.format("DESC"), name, since, until, most + 1)
        if len(found) > most:
            first, last, batches = store.value(asked.format(""), name, since, until, 1), found[0][0], most // _TOGETHER
            found, at = [], first
            for number in range(batches):
                at = max(at, first + (last - first) * number // batches)
                found += store.rows(asked.format(""), name, at, until, _TOGETHER)
                at = found[-1][0] + 1
    return [first for _, first in found]
