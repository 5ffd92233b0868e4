"""Stores the decisions and gauges that people and jobs report."""

import msgspec

from whobroke.model.change import TABLES, Decision, Decisions
from whobroke.model.packing import pack
from whobroke.model.problem import Gauge
from whobroke.store.database import Store


def add_decision(store: Store, decision: Decision) -> bool:
    """Whether it is new."""
    kind = TABLES[type(decision)]
    body = msgspec.json.encode(msgspec.msgpack.decode(pack(decision))).decode()
    added = bool(store.rows("INSERT OR IGNORE INTO decisions (kind, body) VALUES (?, ?) RETURNING 1", kind, body))
    if added:
        store.count("decided")
    return added


def withdraw_acceptances(store: Store, incident: str) -> bool:
    """Whether there were any."""
    asked = "DELETE FROM decisions WHERE kind = 'accepted' AND json_extract(body, '$.incident') = ? RETURNING 1"
    store.count("decided", gone := len(store.rows(asked, incident)))
    return bool(gone)


def decisions(store: Store) -> Decisions:
    shapes = {table: shape for shape, table in TABLES.items()}
    rows = store.rows("SELECT kind, body FROM decisions ORDER BY number")
    return Decisions.of(msgspec.json.decode(body, type=shapes[kind]) for kind, body in rows)


def add_gauges(store: Store, gauges: list[Gauge]) -> None:
    store.insert("OR REPLACE INTO gauges", gauges)
    store.count("gauged")


def latest_gauges(store: Store, until: int) -> dict[str, Gauge]:
    rows = store.rows("SELECT name, max(time), value FROM gauges WHERE time <= ? GROUP BY name", until)
    return {row[0]: Gauge(*row) for row in rows}


def gauge_values(store: Store, name: str, since: int, until: int) -> list[Gauge]:
    asked = "SELECT name, time, value FROM gauges WHERE name = ? AND time BETWEEN ? AND ? ORDER BY time"
    return [Gauge(*row) for row in store.rows(asked, name, since, until)]
