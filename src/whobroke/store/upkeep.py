"""Deletes runs, applies retention and makes backups."""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Final

from whobroke.model.clock import DAY, LATEST
from whobroke.model.errors import InputError
from whobroke.model.live_settings import Retention
from whobroke.store import problems, runs, traces
from whobroke.store.blocks import unpacked
from whobroke.store.database import AMONG, Store
from whobroke.store.judged_runs import SPARED
from whobroke.store.traces import Trace

_AT_A_TIME: Final = 100


def size(store: Store) -> int:
    """Bytes in use, without free pages and the write-ahead log."""
    return int(
        store.value(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
    )


def delete(store: Store, ids: Iterable[str]) -> int:
    """Erase the runs with these trace ids, evidence or not. Returns how many there were."""
    gone, rest = 0, iter(ids)
    while part := list(islice(rest, _AT_A_TIME)):
        with store.writing():
            found = traces.families(store, traces.named(store, part), set())
            _erase(store, [trace for family in found for trace in family])
            store.rows("DELETE FROM engines")  # Their search for changes may quote a run's prompt.
            gone += len(found)
    with store.writing():  # Until its parts are merged, the index keeps the digests of a deleted run's words.
        store.rows("INSERT INTO facets (facets) VALUES ('optimize')")
    _shrink(store)
    return gone


def prune(store: Store, retention: Retention, now: int) -> int:
    """Delete the oldest runs until both limits hold, and return how many went."""
    oldest = 0 if retention.days is None else now - int(retention.days * DAY)
    room = LATEST if retention.megabytes is None else retention.megabytes * 1e6
    evidence = problems.evidence(store)
    gone, candidates = 0, traces.in_order(store, until=LATEST if retention.megabytes else oldest, bare=True)
    while part := list(islice(candidates, _AT_A_TIME)):
        if not (full := size(store) > room) and not (part := [trace for trace in part if trace.start < oldest]):
            break
        with store.writing():
            found = traces.families(store, traces.named(store, (trace.id for trace in part)), set())
            gone += _retire(store, [each for each in found if full or max(each).start < oldest], evidence)
    with store.writing():
        latest = "SELECT name, max(time) FROM gauges GROUP BY name"
        store.rows(f"DELETE FROM gauges WHERE time < ? AND (name, time) NOT IN ({latest})", oldest)
    if gone:
        _shrink(store)
    return gone


def _retire(store: Store, families: list[list[Trace]], kept: set[str]) -> int:
    """Evidence is spared, and a baseline that loses runs is pinned as it is."""
    spared = [family for family in families if any(trace.id in kept for trace in family)]
    doomed = [family for family in families if family not in spared]
    store.insert("OR IGNORE INTO spared", [(trace.id,) for family in spared for trace in family])
    store.rows(
        f"""UPDATE baselines SET pinned = 1 WHERE NOT pinned AND EXISTS
        (SELECT 1 FROM runs WHERE number IN {AMONG} AND workflow = baselines.workflow AND end >= baselines.start)""",
        [trace.run for family in families for trace in family],
    )
    # Retention takes nothing out of the summaries, so these runs' hours do not count as changed.
    store.rows(
        f"UPDATE runs SET lot = {SPARED} WHERE number IN {AMONG}", [t.run for family in families for t in family]
    )
    if doomed:
        _erase(store, [trace for family in doomed for trace in family])
    return sum(bool(family[0].spans) for family in doomed)


def _erase(store: Store, doomed: list[Trace]) -> None:
    scores = store.rows(f"SELECT id FROM responses WHERE trace IN {AMONG}", [trace.number for trace in doomed])
    doomed = list({*doomed, *traces.named(store, (name for (name,) in scores))})
    ids, numbers = [trace.id for trace in doomed], [trace.number for trace in doomed]
    for number in traces.blocks_of(store, doomed):
        block = unpacked(store.value("SELECT data FROM blocks WHERE number = ?", number)).without(set(ids))
        if block.traces:
            store.rows("UPDATE blocks SET data = ? WHERE number = ?", block.packed(), number)
        else:
            store.rows("DELETE FROM blocks WHERE number = ?", number)
    runs.remove(store, [trace.run for trace in doomed if trace.run])
    for table, column in (("copies", "trace"), ("responses", "trace"), ("origins", "trace"), ("traces", "number")):
        store.rows(f"DELETE FROM {table} WHERE {column} IN {AMONG}", numbers)
    for table in ("links", "spared"):
        store.rows(f"DELETE FROM {table} WHERE trace IN {AMONG}", ids)
    store.count("spans", -sum(trace.spans for trace in doomed))
    store.count("revision")


def _shrink(store: Store) -> None:
    """Give free pages back a few at a time, so that senders are not held up, and empty the log."""
    free = store.value("PRAGMA freelist_count")
    for _ in range(0, free, 500):
        store.script("PRAGMA incremental_vacuum(500)")
    patience = store.value("PRAGMA busy_timeout")
    store.script(f"PRAGMA busy_timeout = 500; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = {patience}")


def back_up(store: Store, target: Path) -> None:
    """One consistent file, whoever is writing meanwhile."""
    if target.exists():
        raise InputError(target, "already exists", "Give a new name. A backup never replaces a file.")
    draft = target.with_name(f"{target.name}.{os.getpid()}.part")
    draft.touch(0o600)
    try:
        store.rows("VACUUM INTO ?", str(draft.resolve()))
        with closing(sqlite3.connect(draft)) as copy:  # Without it, readers of a restored store would block senders.
            copy.execute("PRAGMA journal_mode = WAL")
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
