"""Stores incidents and notices with their history, which is only appended to."""

from collections.abc import Sequence

import msgspec

from whobroke.model.clock import LATEST
from whobroke.model.compression import compress, decompress
from whobroke.model.packing import pack
from whobroke.model.problem import HistoryEntry, ProblemKind, Tracked
from whobroke.model.verdict import Report
from whobroke.store.database import Store


def _case(body: bytes) -> Tracked:
    return msgspec.msgpack.decode(body, type=Tracked)


def open_cases(store: Store, kinds: Sequence[ProblemKind] | None = None) -> list[Tracked]:
    found = (_case(body) for (body,) in store.rows("SELECT body FROM cases WHERE open = 1 ORDER BY number"))
    return [case for case in found if kinds is None or case.seen.kind in kinds]


def incidents(store: Store) -> list[Tracked]:
    return [_case(body) for (body,) in store.rows("SELECT body FROM cases WHERE kind = 'incident' ORDER BY number")]


def page(
    store: Store, incident: bool | None, is_open: bool | None, before: int | None, limit: int
) -> list[tuple[int, Tracked]]:
    """The latest first. `incident` chooses between incidents and notices."""
    rows = store.rows(
        """SELECT number, body FROM cases WHERE number < ?1 AND (?2 IS NULL OR (kind = 'incident') = ?2)
        AND (?3 IS NULL OR open = ?3) ORDER BY number DESC LIMIT ?4""",
        before or LATEST,
        incident,
        is_open,
        limit,
    )
    return [(number, _case(body)) for number, body in rows]


def find(store: Store, name: str) -> Tracked | None:
    body = store.value("SELECT body FROM cases WHERE id = ?", name.strip().lower().encode(errors="replace").decode())
    return _case(body) if body else None


def save(store: Store, case: Tracked, entries: Sequence[HistoryEntry], report: Report | None = None) -> None:
    """With no report, the one that is stored stays."""
    store.rows(
        """INSERT INTO cases (id, kind, open, body, report) VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
        SET open = excluded.open, body = excluded.body, report = coalesce(excluded.report, report)""",
        case.id,
        case.seen.kind,
        case.closed is None,
        pack(case),
        report and compress(pack(report)),
    )
    lines = [entry._replace(text=entry.text.encode(errors="replace").decode()) for entry in entries]
    store.insert("INTO history (case_id, time, event, text)", lines)


def evidence(store: Store) -> set[str]:
    """The example runs of every incident, and of the notices that are open."""
    return {run for case in (*incidents(store), *open_cases(store)) for run in (*case.kept, *case.seen.runs)}


def history(store: Store, case: str) -> list[HistoryEntry]:
    rows = store.rows("SELECT case_id, time, event, text FROM history WHERE case_id = ? ORDER BY number", case)
    return [HistoryEntry(*row) for row in rows]


def length(store: Store) -> int:
    """Of all history. It grows whenever something happens to a case."""
    return store.value("SELECT max(number) FROM history") or 0


def report_of(store: Store, case: str) -> Report | None:
    """An incident's evidence as last seen: a report of that incident and its workflow alone."""
    return _report(store.value("SELECT report FROM cases WHERE id = ?", case))


def last_verdict(store: Store) -> Report | None:
    return _report(store.fact("verdict"))


def save_verdict(store: Store, report: Report) -> None:
    store.note("verdict", compress(pack(report)))


def _report(data: bytes | None) -> Report | None:
    return msgspec.msgpack.decode(decompress(data), type=Report) if data else None
