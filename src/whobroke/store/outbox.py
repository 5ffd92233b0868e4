"""Queues alerts until they are sent. One is queued in the transaction that decides it, so a crash loses none."""

from typing import Final, Literal, NamedTuple

import msgspec

from whobroke.model.packing import pack
from whobroke.model.problem import Alert
from whobroke.store.database import Store

_alert: Final = msgspec.msgpack.Decoder(Alert).decode


class QueuedAlert(NamedTuple):
    number: int
    route: str
    queued: int
    tries: int
    alert: Alert


class Trouble(NamedTuple):
    route: str
    since: int
    given_up: bool
    problem: str
    alert: Alert


def queue(store: Store, alert: Alert, routes: list[str], now: int) -> None:
    rows = [(route, alert.incident, pack(alert), now, now) for route in routes]
    store.insert("INTO outbox (route, case_id, alert, queued, due)", rows)


def routes_waiting(store: Store) -> list[str]:
    return [route for (route,) in store.rows("SELECT DISTINCT route FROM outbox WHERE state = 'waiting'")]


def ready(store: Store, route: str, now: int) -> list[QueuedAlert]:
    """Those that are due. A case's alerts reach each route in order, so that no end overtakes its beginning."""
    rows = store.rows(
        """SELECT number, route, queued, tries, alert FROM outbox WHERE due <= ? AND number IN
        (SELECT min(number) FROM outbox WHERE state = 'waiting' AND route = ? GROUP BY case_id) ORDER BY number""",
        now,
        route,
    )
    return [QueuedAlert._make((*row[:4], _alert(row[4]))) for row in rows]


def is_followed(store: Store, entry: QueuedAlert) -> bool:
    """Whether a later alert about the same case waits behind it."""
    asked = "SELECT 1 FROM outbox WHERE state = 'waiting' AND route = ? AND case_id = ? AND number > ?"
    return bool(store.value(asked, entry.route, entry.alert.incident, entry.number))


def close(store: Store, entry: QueuedAlert, state: Literal["sent", "failed", "skipped"], problem: str | None) -> None:
    asked = "UPDATE outbox SET state = ?, problem = ?, tries = tries + 1 WHERE number = ?"
    store.rows(asked, state, problem, entry.number)
    if state == "sent":
        route_works(store, entry.route)


def route_works(store: Store, route: str) -> None:
    """What waits for its next try is due at once."""
    store.rows("UPDATE outbox SET due = queued WHERE state = 'waiting' AND route = ?", route)
    store.rows("UPDATE outbox SET state = 'lost' WHERE state = 'failed' AND route = ?", route)


def postpone(store: Store, entry: QueuedAlert, due: int, problem: str, *, whole_route: bool) -> None:
    store.rows("UPDATE outbox SET due = ?, problem = ?, tries = tries + 1 WHERE number = ?", due, problem, entry.number)
    if whole_route:
        store.rows("UPDATE outbox SET due = max(due, ?) WHERE state = 'waiting' AND route = ?", due, entry.route)


def troubles(store: Store) -> list[Trouble]:
    """The alerts that are being retried, or were given up since their route last worked."""
    rows = store.rows(
        """SELECT route, queued, state = 'failed', problem, alert FROM outbox
        WHERE state IN ('waiting', 'failed') AND problem IS NOT NULL ORDER BY number LIMIT 1000"""
    )
    return [Trouble._make((*row[:4], _alert(row[4]))) for row in rows]


def counts(store: Store) -> dict[str, int]:
    found = dict(store.rows("SELECT state, count(*) FROM outbox GROUP BY state"))
    failed = found.get("failed", 0) + found.get("lost", 0)
    return {"waiting": found.get("waiting", 0), "sent": found.get("sent", 0), "failed": failed}
