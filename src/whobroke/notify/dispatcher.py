"""Empties the outbox. An alert is marked as sent only after it was, so a crash may repeat one but loses none."""

import logging
import re
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Final

from whobroke.model.clock import DAY, MINUTE, SECOND, iso
from whobroke.model.problem import Alert, Problem
from whobroke.notify.routes import Destination
from whobroke.notify.sending import SendFailure, send
from whobroke.store import outbox, problems
from whobroke.store.database import Store

_GIVE_UP_AFTER: Final = 3 * DAY
_LONGEST_WAIT: Final = 10 * MINUTE
_TROUBLE_AFTER: Final = 2 * MINUTE
_MALFORMED: Final = ("HTTP 400", "HTTP 413", "HTTP 422")
_REFUSAL: Final = re.compile(r"HTTP (?!408|429)[34]|the address|Apprise does not")
_log: Final = logging.getLogger("whobroke")


def deliver(store: Store, routes: Mapping[str, Destination], clock: Callable[[], int]) -> None:
    """Everything that is due, to all routes at once, so that one that hangs delays no other."""

    def on_its_thread(route: str) -> None:
        with closing(store):
            deliver_to(store, route, routes.get(route), clock)

    if waiting := outbox.routes_waiting(store):
        with ThreadPoolExecutor(len(waiting)) as pool:
            list(pool.map(on_its_thread, waiting))


def deliver_to(store: Store, route: str, destination: Destination | None, clock: Callable[[], int]) -> None:
    """Everything that is due for one route, until the route fails to answer."""
    kind, tried = destination and destination.route.to, set[int]()
    while due := [entry for entry in outbox.ready(store, route, clock()) if entry.number not in tried]:
        for entry in due:
            if kind and kind != "pagerduty" and entry.alert.event == "acknowledged":
                with store.writing():
                    outbox.close(store, entry, "skipped", None)
                continue
            if tried and kind == "slack":
                time.sleep(1)  # Slack takes one message a second.
            tried.add(entry.number)
            with store.writing():  # On a full disk this fails first, or the alert would be sent over and over.
                store.count("delivery_attempts")
            failure = send(entry.alert, destination, clock()) if destination else SendFailure("no such route is set up")
            with store.writing():
                _record(store, entry, failure, clock())
            if failure and not failure.refused:
                return


def _record(store: Store, entry: outbox.QueuedAlert, failure: SendFailure | None, now: int) -> None:
    """An alert is tried for as long as it is true. One that the route finds malformed gives way to later news."""
    about = f"alert for {entry.alert.incident} ({entry.alert.event}) to {entry.route}"
    if failure is None:
        outbox.close(store, entry, "sent", None)
        _log.info("sent the %s", about)
        return
    case = problems.find(store, entry.alert.incident)
    stale = now - entry.queued > _GIVE_UP_AFTER and not (case and case.closed is None and entry.route in case.routes)
    if stale or (failure.problem in _MALFORMED and outbox.is_followed(store, entry)):
        outbox.close(store, entry, "failed", failure.problem)
        _log.error("gave up the %s: %s", about, failure.problem)
    else:
        wait = max(failure.pause, min(2 ** min(entry.tries + 1, 20) * SECOND, _LONGEST_WAIT))
        outbox.postpone(store, entry, now + wait, failure.problem, whole_route=bool(failure.pause))
        _log.warning("will retry the %s in %d s: %s", about, wait // SECOND, failure.problem)


def send_test(name: str, destination: Destination, link: str | None, store: Store | None, now: int) -> str | None:
    """Returns why it failed. If it did not, the route no longer counts as broken."""
    alert = Alert(
        id=uuid.uuid4().hex,
        event="test",
        time=iso(now),
        kind="test",
        incident="test",
        severity="degraded",
        page=False,
        escalated=False,
        title="This is a test alert from whobroke. Nothing is wrong.",
        workflows=[],
        components=[],
        confidence=None,
        evidence=[f"It was sent to the route {name}."],
        next_step=None,
        runs=[],
        link=link,
    )
    if failure := send(alert, destination, now):
        return failure.problem
    if store:
        with store.writing():
            outbox.route_works(store, name)
    return None


def undeliverable(store: Store, routes: Mapping[str, Destination], now: int) -> list[Problem]:
    """It pages if a page is among what did not get through."""
    stuck: dict[str, list[outbox.Trouble]] = {}
    for each in outbox.troubles(store):
        lasting = now - each.since > _TROUBLE_AFTER or _REFUSAL.match(each.problem)
        if each.route in routes if each.given_up else lasting:
            stuck.setdefault(each.route, []).append(each)
    return [
        Problem(
            kind="undeliverable",
            key=route,
            title=f"Alerts to the route {route} cannot be delivered",
            evidence=[f"{troubles[-1].problem}, since {iso(troubles[0].since)}"]
            + [f"Not delivered: {each.alert.title}" for each in troubles[:3]],
            pages=any(each.alert.page for each in troubles),
            next_step="Mend the route. `whobroke alert test` tries it, and has the waiting alerts sent at once.",
            since=troubles[0].since,
        )
        for route, troubles in stuck.items()
    ]
