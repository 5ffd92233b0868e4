"""Makes one whole round on a store, as `check` does when cron stands in for the service."""

import os
import time
from pathlib import Path

from msgspec.structs import replace

from whobroke.ingest.files import Progress
from whobroke.live import evaluate
from whobroke.live.measuring import Measurer
from whobroke.live.ownership import claim, other_owner
from whobroke.live.rollbacks import roll_back_failed
from whobroke.live.tracker import Tracker
from whobroke.live.watching import watch
from whobroke.model.errors import InputError
from whobroke.model.live_settings import Retention
from whobroke.model.settings import Settings
from whobroke.model.verdict import Notice
from whobroke.notify.disk import StoreAlarm
from whobroke.notify.dispatcher import deliver
from whobroke.notify.heartbeat import Heartbeat
from whobroke.notify.routes import destinations
from whobroke.store import runs, upkeep
from whobroke.store.database import Store, StoreUnavailableError
from whobroke.verdict.check import Judgement


def tracker_of(store: Store, settings: Settings) -> Tracker:
    return Tracker(store, settings.alerts, destinations(settings.alerts, os.environ), settings.trace_url)


def tick(tracker: Tracker, settings: Settings, decisions: Path, progress: Progress = lambda *_: None) -> Judgement:
    """Judge, record, and only then apply retention, so that no run goes before it has been learnt from."""
    while True:
        judgement, unsaved = evaluate.judge(tracker.store, settings, decisions, time.time_ns(), progress)
        if unsaved is None:  # The runs are being measured again.
            return judgement
        if evaluate.record(tracker, judgement, unsaved, time.time_ns()):
            break
    if roll_back_failed(tracker, settings, judgement.report):
        return tick(tracker, settings, decisions, progress)
    if settings.retention != Retention():
        upkeep.prune(tracker.store, settings.retention, time.time_ns())
    return judgement


def verdict_without_writing(
    store: Store, settings: Settings, decisions: Path, progress: Progress = lambda *_: None
) -> Judgement:
    """From the measured runs if they are all there and fit these settings, and otherwise from the spans."""
    measured = Measurer(store, settings).fits and not runs.backlog(store)
    return evaluate.judge(store, settings, decisions, time.time_ns(), progress, from_spans=not measured)[0]


def prune_now(store: Store, settings: Settings, retention: Retention, decisions: Path, progress: Progress) -> int:
    tracker = tracker_of(store, settings)
    with store.in_charge() as in_charge:
        if in_charge and not other_owner(store, settings, decisions, alerts=bool(tracker.routes)):
            measurer = Measurer(store, settings)
            measurer.adopt(time.time_ns())
            measurer.finish(time.time_ns(), progress)
            tick(tracker, replace(settings, retention=Retention()), decisions, progress)
        elif not store.fact("judged_at") or runs.rebuilding(store):
            remedy = "Try again in a minute, or after a `check` in the folder that keeps the store."
            raise InputError(store.path, "nothing has been learnt from these runs yet", remedy)
        return upkeep.prune(store, retention, time.time_ns())


def make_round(store: Store, settings: Settings, decisions: Path, progress: Progress) -> Judgement:
    """Where a service or another folder keeps the store, that keeps the incidents and sends the alerts."""
    measurer = Measurer(store, settings)
    with store.in_charge() as in_charge:
        if not in_charge:
            if measurer.fits:
                measurer.finish(time.time_ns(), progress)
            return evaluate.judge(store, settings, decisions, time.time_ns(), progress, from_spans=not measurer.fits)[0]
        tracker = tracker_of(store, settings)
        if folder := other_owner(store, settings, decisions, alerts=bool(tracker.routes)):
            judgement = verdict_without_writing(store, settings, decisions, progress)
            text = (
                f"This store is kept from {folder}, whose settings, decisions or thresholds differ from those here. "
                "So this check changed nothing and sent no alert. To keep it from here, run `whobroke store rebuild`."
            )
            judgement.report.notices.insert(0, Notice("", "kept_elsewhere", text))
            return judgement
        try:
            return _whole_round(tracker, measurer, settings, decisions, progress)
        except StoreUnavailableError as error:
            if not error.is_busy:
                (alarm := StoreAlarm(store.path, tracker.routes)).failed(error.cause, time.time_ns())
                for route in tracker.routes:
                    alarm.tell(route, time.time_ns())
            raise


def _whole_round(
    tracker: Tracker, measurer: Measurer, settings: Settings, decisions: Path, progress: Progress
) -> Judgement:
    store, heartbeat = tracker.store, Heartbeat(os.environ)
    claim(store, settings, decisions, alerts=bool(tracker.routes))
    measurer.adopt(time.time_ns())
    measurer.finish(time.time_ns(), progress)
    judgement = tick(tracker, settings, decisions, progress)
    deliver(store, tracker.routes, time.time_ns)  # A route gets its next try before it is called broken.
    watch(tracker, settings, time.time_ns())
    deliver(store, tracker.routes, time.time_ns)
    heartbeat.beat(store, time.time_ns())
    return judgement
