"""What people and jobs report: changes, acceptances and gauges."""

import msgspec

from whobroke.model.case import Gauge
from whobroke.model.change import Acceptance, Announcement, Decisions
from whobroke.model.packing import pack
from whobroke.store.database import Store


def add_decision(store: Store, decision: Announcement | Acceptance) -> bool:
    """Whether it is new."""
    kind = "change" if isinstance(decision, Announcement) else "accepted"
    body = msgspec.json.encode(msgspec.msgpack.decode(pack(decision))).decode()
    added = bool(store.rows("INSERT OR IGNORE INTO decisions (kind, body) VALUES (?, ?) RETURNING 1", kind, body))
    if added:
        store.count("decided")
    return added


def decisions(store: Store) -> Decisions:
    found = Decisions()
    for kind, body in store.rows("SELECT kind, body FROM decisions ORDER BY number"):
        if kind == "change":
            found.change.append(msgspec.json.decode(body, type=Announcement))
        else:
            found.accepted.append(msgspec.json.decode(body, type=Acceptance))
    return found


def add_gauges(store: Store, gauges: list[Gauge]) -> None:
    store.insert("OR REPLACE INTO gauges", gauges)
    store.count("gauged")


def latest_gauges(store: Store, until: int) -> dict[str, Gauge]:
    rows = store.rows("SELECT name, max(time), value FROM gauges WHERE time <= ? GROUP BY name", until)
    return {row[0]: Gauge(*row) for row in rows}


def gauge_values(store: Store, name: str, since: int, until: int) -> list[Gauge]:
    asked = "SELECT name, time, value FROM gauges WHERE name = ? AND time BETWEEN ? AND ? ORDER BY time"
    return [Gauge(*row) for row in store.rows(asked, name, since, until)]
