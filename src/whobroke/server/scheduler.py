"""Decides when the service measures runs, checks the rules, ticks and delivers alerts."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final

from whobroke.live.following import sources_behind
from whobroke.live.measuring import AT_A_TIME
from whobroke.live.reloading import CurrentSettings
from whobroke.live.tracker import Tracker
from whobroke.live.watching import watch
from whobroke.model.clock import HOUR, MINUTE, SECOND, last_whole_hour
from whobroke.model.errors import InputError
from whobroke.model.problem import Problem
from whobroke.model.settings import THRESHOLDS_FILE
from whobroke.model.text import plural, printable
from whobroke.notify.disk import StoreAlarm
from whobroke.notify.dispatcher import deliver_to
from whobroke.notify.heartbeat import Heartbeat
from whobroke.server.log import log, log_fault
from whobroke.server.receiver import Receiver
from whobroke.server.scoring_process import Scorers
from whobroke.server.tick_process import Tick
from whobroke.store import outbox, problems, runs
from whobroke.store.database import Store, StoreUnavailableError

_LONGEST_WAIT: Final = 45 * SECOND
_WITHOUT_LULL: Final = 20 * SECOND
_UNDECIDED_WAIT: Final = 6 * SECOND
_SENDER_DONE: Final = 20 * SECOND
"""Then the rules are checked once more, since a wrong clock can only now be told from a history."""


class Pace:
    """At once after a quiet time, and ever more slowly under a steady stream, by the count of the last hour."""

    def __init__(self, longest: int) -> None:
        self._longest, self._times = longest, deque[int](maxlen=30)

    def since(self, now: int) -> int:
        return now - self._times[-1] if self._times else now

    def allows(self, now: int) -> bool:
        lately = sum(now - each < HOUR for each in self._times)
        return not 0 <= self.since(now) < min(self._longest, 1.5**lately * SECOND)

    def mark(self, now: int) -> None:
        self._times.append(now)


class Scheduler:
    def __init__(
        self,
        tracker: Tracker,
        current: CurrentSettings,
        decisions: Path,
        heartbeat: Heartbeat,
        receiver: Receiver,
        *,
        live: bool = True,
    ) -> None:
        """Rules go by the clock, and so are checked only if the data is `live`."""
        self._live, self._receiver = live, receiver
        self._alarm = StoreAlarm(tracker.store.path, tracker.routes)
        self._tracker, self._store, self._current = tracker, tracker.store, current
        self._decisions, self._heartbeat = decisions, heartbeat
        current.measurer.adopt(time.time_ns())
        self._stopping, self._started = threading.Event(), time.time_ns()
        self._jobs: dict[str, Callable[[int], bool | None]] = {
            "measuring": self._measure,
            "checking": self._check,
            "the heartbeat": self._beat,
            **{
                f"delivering to {route}": partial(self._deliver, route)
                for route in {*tracker.routes, *outbox.routes_waiting(tracker.store), *_routes_told(tracker.store)}
            },
        }
        self._threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in self._jobs.items()]
        self._failing: dict[str, str] = {}
        self._ticks, self._watches = Pace(_LONGEST_WAIT), Pace(MINUTE)
        self._tick: Tick | None = None
        self._scorers = Scorers(tracker)
        self._failures = self._watched_at = self._beaten_at = self._told_at = 0
        self._ticked: tuple[object, object] = (None, None)
        self._watched: object = None

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(5)
        if self._tick:
            self._tick.end()
        self._scorers.end()

    def problems(self) -> list[str]:
        return [f"{job} fails" for job in list(self._failing)] + ["the last tick failed"] * bool(self._failures)

    def _repeat(self, name: str, job: Callable[[int], bool | None]) -> None:
        """A job that returns true has more to do at once."""
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                pause = 0 if job(time.time_ns()) else 0.25
                self._failing.pop(name, None)
            except Exception as error:
                cause = f"{error.place}: {error.cause}" if isinstance(error, InputError) else ""
                if isinstance(error, StoreUnavailableError) and not error.is_busy:
                    self._alarm.failed(error.cause, time.time_ns())
                if self._failing.get(name) != cause:
                    log.error("%s waits for %s", name, printable(cause)) if cause else log_fault(name, error)
                self._failing[name], pause = cause, 2

    def _measure(self, now: int) -> bool:
        if self._live:
            self._current.follow(now)
        if now - self._told_at >= MINUTE / 2 and runs.rebuilding(self._store):
            self._told_at, left = now, plural(runs.backlog(self._store), "trace")
            log.info("measuring the store again, after an upgrade or a change of settings: %s to go", left)
        return self._current.measurer.step(now, now) >= AT_A_TIME

    def _check(self, now: int) -> None:
        if self._live:
            self._scorers.keep_up(self._current, now)
        store = self._store
        data = store.fact("revision") or 0
        arrivals = self._receiver.arrivals
        news = data, store.fact("gauged"), len(sources_behind(store, now)), arrivals.quiet_for(now) > _SENDER_DONE
        if self._live and self._watches.allows(now) and (news != self._watched or self._watches.since(now) >= MINUTE):
            self._watches.mark(now)
            watch(self._tracker, self._current.settings, now, self._started, arrivals.copy(now))
            self._watched, self._watched_at = news, now
        if self._tick is None:
            edited = [path.exists() and path.stat().st_mtime_ns for path in (self._decisions, THRESHOLDS_FILE)]
            self._begin_tick(data, (last_whole_hour(now), store.fact("decided"), edited, self._current.settings), now)
        elif not self._tick.running or self._ticks.since(now) > HOUR:
            problem, self._tick = self._tick.end(), None
            self._end_tick(problem, now)

    def _begin_tick(self, data: int, occasion: object, now: int) -> None:
        """A new hour or a decision is acted on soon. New runs wait for a lull, in which what was sent is whole."""
        waited = self._ticks.since(now) if self._ticked[1] else now - self._started
        if occasion != self._ticked[1]:
            due = self._ticks.since(now) > 2 * SECOND and (waited > MINUTE or not runs.backlog(self._store))
        elif self._failures:
            due = self._ticks.allows(now)
        else:
            due = data != self._ticked[0] and self._ticks.allows(now)
            due = due and (waited > _WITHOUT_LULL or not runs.backlog(self._store))
            due = due or (waited > _UNDECIDED_WAIT and self._ticks.allows(now) and bool(self._store.fact("undecided")))
        if due and not runs.rebuilding(self._store):
            self._ticks.mark(now)
            self._tick, self._ticked = Tick(self._store.path, self._current.settings, self._decisions), (data, occasion)

    def _end_tick(self, problem: str | None, now: int) -> None:
        self._failures = self._failures + 1 if problem else 0
        if problem:
            log.error("the tick failed: %s", printable(problem))
            seen = Problem(
                kind="tick_failed",
                key="tick",
                title="whobroke cannot reach a verdict, so new incidents would go unseen",
                evidence=[problem, f"{plural(self._failures, 'tick')} in a row failed. Traces are still stored."],
                pages=self._failures >= 3,
            )
            with self._store.writing():
                self._tracker.reconcile(["tick_failed"], [seen], now)

    def _deliver(self, route: str, now: int) -> None:
        """Each route has a thread of its own, so that one that hangs delays no other."""
        if destination := self._tracker.routes.get(route):
            if (refused := self._receiver.problem) and not refused.is_busy:
                self._alarm.failed(refused.cause, now)
            self._alarm.tell(route, now, works=not self._failing)
        deliver_to(self._store, route, destination, time.time_ns)

    def _beat(self, now: int) -> None:
        failing = self._failing or self._receiver.problem
        if now - self._beaten_at >= MINUTE and now - self._watched_at < 2 * MINUTE and not failing:
            self._beaten_at = now
            self._heartbeat.beat(self._store, now)


def _routes_told(store: Store) -> set[str]:
    """They must hear of the end of what is open, or else be reported as no longer set up."""
    return {route for case in problems.open_cases(store) for route in case.routes}
