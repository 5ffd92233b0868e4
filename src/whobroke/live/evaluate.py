"""Runs the engine on a store, from each workflow's stored progress, and records what it concludes."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Final

import msgspec
from msgspec.structs import replace

from whobroke.batch.decisions import read_decisions
from whobroke.batch.histories import MAX_WORKFLOWS, gather
from whobroke.engine.baselines import MAX_DAYS, Plan
from whobroke.engine.history import Histories, present_of
from whobroke.engine.progress import EngineState, OnRecord
from whobroke.engine.workflow import Engine
from whobroke.ingest.files import Progress
from whobroke.live.history import StoredHistory
from whobroke.live.links import add_links
from whobroke.live.profiles import profiles_of
from whobroke.live.recording import record_incidents, stored_incidents
from whobroke.live.selection import StoredSelection
from whobroke.live.tracker import Tracker
from whobroke.model.change import Acceptance, Decisions
from whobroke.model.clock import DAY, HOUR, iso, parse_time, to_datetime
from whobroke.model.packing import pack
from whobroke.model.problem import Problem
from whobroke.model.settings import THRESHOLDS_FILE, Settings
from whobroke.model.text import plural
from whobroke.model.verdict import ChangeSeen, IncidentReport, Notice, Report
from whobroke.monitor.baseline import MIN_RUNS, Baseline, upgraded
from whobroke.monitor.minutes import Minutes
from whobroke.monitor.notices import stopped_scores
from whobroke.monitor.summaries import Summaries
from whobroke.monitor.thresholds import baselines, read_thresholds
from whobroke.signals.metric import current_name
from whobroke.signals.own import install
from whobroke.store import engines, judged_runs, problems, profiles, reported, runs
from whobroke.store.database import Store
from whobroke.verdict import check
from whobroke.verdict.check import Judgement

_LATE_SPANS: Final = 7 * DAY
_LATE_SCORES: Final = 30 * DAY
_QUIET_SAMPLE: Final = 3000
"""So many runs describe a workflow with nothing to diagnose. With many workflows, each gets fewer."""
_log: Final = logging.getLogger("whobroke")
_baseline: Final = msgspec.msgpack.Decoder(Baseline).decode
_progress: Final = msgspec.msgpack.Decoder(EngineState).decode


@dataclass
class Unsaved:
    """What a tick read, so that what it concluded can be stored."""

    revision: int = 0
    changes: list[engines.ChangedHour] = field(default_factory=list)
    bases: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each workflow, `method` and `choice` as they are kept."""
    loaded: dict[str, Baseline | None] = field(default_factory=dict)


def all_decisions(store: Store, path: Path) -> Decisions:
    """Those in the decisions file and those in the store."""
    return Decisions.of([*read_decisions(path), *reported.decisions(store)])


def pinned_baselines(store: Store) -> dict[str, Baseline]:
    """Those whose runs retention has begun to remove, and which so cannot be learnt again."""
    bodies = {name: engines.baseline(store, name) for name in engines.pinned(store)}
    return {name: replace(upgraded(_baseline(body)), provisional=False) for name, body in bodies.items() if body}


def judge(
    store: Store,
    settings: Settings,
    decisions: Path,
    now: int,
    progress: Progress = lambda *_: None,
    *,
    from_spans: bool = False,
) -> tuple[Judgement, Unsaved | None]:
    """Nothing is written. While the store is being rebuilt the spans are read, and the verdict cannot be recorded."""
    install(settings)
    chosen = baselines(read_thresholds(THRESHOLDS_FILE), THRESHOLDS_FILE) if THRESHOLDS_FILE.exists() else {}
    with store.reading():
        pinned, unsaved = pinned_baselines(store), None
        plan = Plan(
            store.fact("baseline_until"),
            False,
            pinned | chosen,
            all_decisions(store, decisions),
            now,
            False,
        )
        if from_spans or runs.rebuilding(store):
            spared, found = runs.spared(store), StoredSelection((), settings, progress=progress, store=store).source()
            histories = gather(((run, False) for run in found if run.id not in spared), settings)
            judged = check.judge(histories, settings, plan, progress, charts=True)
        else:
            unsaved = Unsaved(store.fact("revision") or 0, engines.changes(store))
            judged = _go_on(store, settings, plan, now, progress, unsaved, chosen, pinned)
        judged.decided = store.fact("decided") or 0
        add_links(judged.report, settings.trace_url, store)
        for each in judged.described.values():
            each.report.changes += _moved_gauges(store, each.report)
    return judged, unsaved


def _go_on(
    store: Store,
    settings: Settings,
    plan: Plan,
    clock: int,
    progress: Progress,
    unsaved: Unsaved,
    chosen: dict[str, Baseline],
    pinned: dict[str, Baseline],
) -> Judgement:
    sizes = judged_runs.sizes(store)
    names = [name for name, count, _ in sizes if count]
    histories = Histories(
        [StoredHistory(store, name, settings) for name in names[:MAX_WORKFLOWS]],
        runs=sum(count + idle for _, count, idle in sizes),
        idle=sum(idle for *_, idle in sizes),
        clock=clock,
    )
    if rest := names[MAX_WORKFLOWS:]:
        text = (
            f"Only the {MAX_WORKFLOWS} busiest workflows are judged, which leaves out {plural(len(rest), 'workflow')}."
        )
        histories.notices.append(Notice("", "too_many_workflows", text))
    now, nows = present_of(histories.workflows, clock)
    changes: defaultdict[str, list[engines.ChangedHour]] = defaultdict(list)
    for each in unsaved.changes:
        changes[each.workflow].append(each)
    method, made = (
        _digest(store.fact("method"), store.fact("rewritten"), settings.thresholds, settings.scores, settings.changes),
        [],
    )
    for history, own_now in zip(histories.workflows, nows, strict=True):
        name = history.workflow
        unsaved.bases[name] = method, _digest(plan.until, chosen.get(name))
        resumed = _resumed(store, name, unsaved.bases[name], changes[name], pinned.get(name))
        if resumed and resumed[0].watched > own_now + HOUR:  # Its runs were dated ahead, and have been put right.
            resumed = None
        if resumed:
            summaries = Summaries(partial(engines.summary, store, name))
            minutes = Minutes(partial(engines.minutes, store, name))
            made.append(Engine(history, settings, plan, own_now, *resumed, summaries, minutes))
        else:
            made.append(_backfill(store, Engine(history, settings, plan, own_now), trimmed=name in pinned))
        made[-1].quiet_sample = max(500, min(_QUIET_SAMPLE, 3 * _QUIET_SAMPLE // len(nows)))
        unsaved.loaded[name] = resumed[1] if resumed else None
    late = {
        name: [each.hour for each in found if each.hour > now - _LATE_SCORES - DAY] for name, found in changes.items()
    }
    on_record = stored_incidents(store)
    return check.conclude(histories, made, now, progress, charts=True, changed=late, on_record=on_record)


def _digest(*parts: object) -> str:
    return hashlib.sha256(pack(parts)).hexdigest()


def _resumed(
    store: Store, workflow: str, basis: tuple[str, str], changes: list[engines.ChangedHour], pinned: Baseline | None
) -> tuple[EngineState, Baseline | None] | None:
    """None if the workflow must be judged from its beginning: there is another baseline to learn, or older history."""
    kept = engines.find(store, workflow)
    if not kept or kept.choice != basis[1] or (kept.method != basis[0] and not pinned):
        return None
    progress = _progress(kept.progress)
    settled = max(
        progress.boundary, progress.judged - _LATE_SPANS, progress.origin if progress.judged else progress.changes.until
    )
    added = sum(each.added for each in changes if each.hour + HOUR <= settled and each.added > 0)
    deleted = -sum(each.added for each in changes if each.added < 0)
    if progress.batch or max(added, deleted) >= MIN_RUNS or (added and not (progress.judged and progress.boundary)):
        return None
    body = engines.baseline(store, workflow) if progress.boundary and not pinned else None
    return progress, _baseline(body) if body else pinned if progress.boundary else None


def _backfill(store: Store, engine: Engine, *, trimmed: bool) -> Engine:
    """The incidents that are on record keep their ids."""
    first = (engine.history.bounds(0, engine.now) or (0, 0))[0]
    cases = [case for case in problems.incidents(store) if case.seen.workflows[0] == engine.workflow]
    for case in sorted(cases, key=lambda case: case.closed is not None):
        seen = case.seen
        metrics = list(map(current_name, seen.acceptance.metrics)) if seen.acceptance else []
        engine.on_record.append(OnRecord(case.id, seen.components[0], metrics, seen.since, seen.ended))
        # A level that was accepted before the oldest run still kept now seems to begin with that run.
        if trimmed and case.outcome == "accepted" and seen.acceptance and seen.since < first:
            start, reason = to_datetime(first), seen.accepted or seen.acceptance.reason
            accepted: Acceptance = replace(seen.acceptance, incident=case.id, since=start, at=start, reason=reason)
            engine.decisions.accepted.append(accepted)
    return engine


def _moved_gauges(store: Store, incident: IncidentReport) -> Iterator[ChangeSeen]:
    """Gauges that left their range of the week before, around the onset."""
    low, high = map(parse_time, incident.onset_interval)
    for name in reported.latest_gauges(store, high + DAY):
        before = [each.value for each in reported.gauge_values(store, name, low - 7 * DAY, low - 6 * HOUR)]
        near = reported.gauge_values(store, name, low - 6 * HOUR, high + DAY)
        if len(before) >= 3:
            usual, margin = median(before), max(before) - min(before) + 0.01 * abs(median(before))
            if moved := next((each for each in near if abs(each.value - usual) > 2 * margin), None):
                hours = round((moved.time - parse_time(incident.onset)) / HOUR, 1)
                summary = f"gauge {name} {usual:.4g} → {moved.value:.4g}"
                yield ChangeSeen(iso(moved.time), None, "gauge", summary, [], hours)


def record(tracker: Tracker, judged: Judgement, unsaved: Unsaved, now: int) -> bool:
    """False if someone has decided something meanwhile, which this verdict might undo."""
    store, report = tracker.store, judged.report
    profiled = [row for engine in judged.engines for row in _profiled(engine, report)]
    stopped = [
        Problem(kind="scores_stopped", key=f"{engine.workflow} {name}", title=text, workflows=[engine.workflow])
        for engine in judged.engines
        for name, text in (stopped_scores(engine.data.watch) if engine.data else {}).items()
    ]
    with store.writing():
        if (store.fact("decided") or 0) != judged.decided:
            return False
        record_incidents(tracker, judged, now)
        tracker.reconcile(["scores_stopped", "tick_failed"], stopped, now)
        for engine in judged.engines:
            _save(store, engine, unsaved)
        engines.keep_only(store, list(unsaved.bases))
        engines.take_in(store, unsaved.changes)
        engines.pin_older(store, (judged.now or 0) - (MAX_DAYS - 30) * DAY)  # Their runs will soon be left out.
        problems.save_verdict(store, report)
        profiles.replace_all(store, profiled)
        store.note("judged_revision", unsaved.revision + judged.decided)
        store.note("judged_at", now)
        store.note("undecided", any(engine.is_undecided for engine in judged.engines))
    return True


def _save(store: Store, engine: Engine, unsaved: Unsaved) -> None:
    name = engine.workflow
    engines.save(store, name, engines.StoredEngine(*unsaved.bases[name], pack(engine.progress)))
    engines.save_summaries(store, name, engine.summaries.written, replacing=engine.summaries_replaced)
    engines.save_minutes(store, name, engine.minutes.written, replacing=not engine.resumed)
    if engine.baseline and engine.baseline is not unsaved.loaded[name]:
        engines.save_baseline(store, name, engine.baseline.start, pack(engine.baseline))


def _profiled(engine: Engine, report: Report) -> list[tuple[str, bytes]]:
    try:
        return profiles.packed(dict(profiles_of(engine, report)))
    except Exception as error:  # A page may be missing, but an incident may not.
        _log.error("a fault in whobroke while preparing the components' pages: %s", type(error).__name__)
        return []
