"""Warns of a disk that is filling up, and tells the routes when the store can no longer be written to."""

import logging
import shutil
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from whobroke.model.clock import MINUTE, SECOND, iso
from whobroke.model.problem import Alert, Happening, Problem
from whobroke.model.text import short_id
from whobroke.notify.routes import Destination
from whobroke.notify.sending import send

_LOW_SHARE: Final = 0.1
_PLENTY: Final = 5 * 10**9
"""A disk is nearly full when less than that share is free, and less than this many bytes."""
_RETRY: Final = 30 * SECOND
_RECOVERED_AFTER: Final = 2 * MINUTE
"""Small writes still succeed on a disk that refuses large ones, so one success is no recovery."""
_REMEDY: Final = "Make room on the disk, or run `whobroke store prune --days N`. To keep it so, set [retention]."


def nearly_full(store: Path, *, already: bool) -> list[Problem]:
    """Once it is `already` reported, half as much again must be free before it ends."""
    total, _, free = shutil.disk_usage(store.parent)
    rooms = [(free, total)]
    if sys.platform != "win32":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) != resource.RLIM_INFINITY:
            rooms.append((max(0, limit - store.stat().st_size), limit))
    low = [(free, total) for free, total in rooms if free < min(_LOW_SHARE * total, _PLENTY) * (1.5 if already else 1)]
    return [
        Problem(
            kind="disk_nearly_full",
            key="disk",
            title="The disk that holds whobroke's store is nearly full",
            evidence=[f"{free / 1e6:,.0f} MB of {total / 1e6:,.0f} MB are free. When none is, traces will be refused."],
            next_step=_REMEDY,
        )
        for free, total in low[:1]
    ]


class StoreAlarm:
    """Its alerts cannot wait in the outbox, which is part of the store. They go straight to the routes."""

    def __init__(self, store: Path, routes: Mapping[str, Destination]) -> None:
        self._id, self._routes = short_id("store_unwritable", store.resolve()), routes
        self._failure: tuple[str, int] | None = None
        self._told: set[str] = set()
        self._tried: dict[str, int] = {}

    def failed(self, cause: str, now: int) -> None:
        self._failure = cause, now

    def tell(self, route: str, now: int, *, works: bool = False) -> None:
        """Send this route whatever it has yet to hear. `works` says that the last write succeeded."""
        cause, last = self._failure or ("", 0)
        failing = bool(cause) and not (works and now - last > _RECOVERED_AFTER)
        if failing == (route in self._told) or now - self._tried.get(route, 0) < _RETRY:
            return
        alert = self._alert("opened" if failing else "resolved", cause, now)
        if failure := send(alert, self._routes[route], now):
            self._tried[route] = now
            logging.getLogger("whobroke").error("cannot tell %s about the store: %s", route, failure.problem)
        else:
            self._told ^= {route}

    def _alert(self, event: Happening, cause: str, now: int) -> Alert:
        failing = event == "opened"
        return Alert(
            id=uuid.uuid4().hex,
            event=event,
            time=iso(now),
            kind="store_unwritable",
            incident=self._id,
            severity="critical",
            page=failing,
            escalated=True,
            title="whobroke cannot write to its store, so new traces are refused and faults go unseen",
            workflows=[],
            components=[],
            confidence=None,
            evidence=[f"The database says: {cause}. The usual reason is a full disk."] if failing else [],
            next_step=_REMEDY if failing else None,
            runs=[],
            link=None,
        )
