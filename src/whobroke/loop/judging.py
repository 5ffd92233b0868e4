"""The hourly loop on a store: the verdict that `check` gives, and the incidents brought up to date with it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Final

import msgspec
from msgspec.structs import replace

from whobroke.ingest.files import Progress
from whobroke.loop import cases
from whobroke.loop.accepting import acceptance
from whobroke.loop.check import Plan, build_report, replay_all
from whobroke.loop.decisions import read_decisions
from whobroke.loop.desk import Desk
from whobroke.loop.histories import Histories, History, gather
from whobroke.loop.linking import add_links
from whobroke.loop.profiling import profiles_of
from whobroke.loop.recalling import Recollection
from whobroke.loop.replay import MAX_DAYS, Replay
from whobroke.loop.stored import StoredSelection
from whobroke.model.case import Case, Sighting
from whobroke.model.change import Acceptance, Decisions
from whobroke.model.clock import DAY, HOUR, iso, last_whole_hour, parse_time, to_datetime
from whobroke.model.errors import Skipped
from whobroke.model.packing import pack
from whobroke.model.settings import THRESHOLDS_FILE, Settings
from whobroke.model.verdict import ChangeSeen, IncidentReport, Report
from whobroke.monitor.baseline import Baseline
from whobroke.monitor.thresholds import baselines, read_thresholds
from whobroke.report.sightings import incident_sighting
from whobroke.store import baselines as kept
from whobroke.store import ledger, profiles, reported, runs
from whobroke.store.database import Store

_log: Final = logging.getLogger("whobroke")


@dataclass
class Judgement:
    report: Report
    histories: Histories
    replays: list[Replay]
    revision: int
    decided: int
    """The store's counts of changes to runs and of decisions, as they were read."""
    trimmed: set[str]
    """The workflows that have lost runs to retention."""
    recollection: Recollection | None = None


def all_decisions(store: Store, path: Path) -> Decisions:
    """Those in the decisions file and those in the store."""
    return Decisions.of([*read_decisions(path), *reported.decisions(store)])


def pinned_baselines(store: Store) -> dict[str, Baseline]:
    """Those whose runs retention has begun to remove, and which so cannot be learnt again."""
    decode = msgspec.msgpack.Decoder(Baseline).decode
    return {name: replace(decode(body), provisional=False) for name, body in kept.pinned(store).items()}


def judge(
    store: Store,
    settings: Settings,
    decisions: Path,
    now: int,
    progress: Progress = lambda *_: None,
    *,
    from_spans: bool = False,
) -> Judgement:
    """While the store is being rebuilt the spans are read, since a verdict on part of the runs would be wrong."""
    recollection = None
    with store.reading():
        pinned = pinned_baselines(store)
        if from_spans or runs.rebuilding(store):
            spared, found = runs.spared(store), StoredSelection((), settings, progress=progress, store=store).source()
            histories = gather(((run, False) for run in found if run.id not in spared), settings)
        else:
            histories = (recollection := Recollection(store, settings, set(pinned))).histories
        revision, decided = store.fact("revision") or 0, store.fact("decided") or 0
        plan = Plan(
            store.fact("baseline_until"), committed=pinned, decisions=all_decisions(store, decisions), strict=False
        )
        plan.decisions.accepted.extend(_outlived(ledger.incidents(store), histories, set(pinned)))
    if THRESHOLDS_FILE.exists():
        plan.committed = pinned | baselines(read_thresholds(THRESHOLDS_FILE), THRESHOLDS_FILE)
    if (histories.now or 0) <= last_whole_hour(now) + 2 * HOUR:  # The hour in progress is judged when it has ended.
        plan.last_tick = last_whole_hour(now)
    plan.recalls, plan.trimmed = recollection.recalls if recollection else {}, set(pinned)
    replays = replay_all(histories, settings, plan, progress)
    report = build_report(histories, replays, plan, Skipped(), charts=True)
    _keep_old_verdicts(store, report)
    add_links(report, settings.trace_url, store)
    for incident in report.incidents:
        incident.changes += _moved_gauges(store, incident)
    return Judgement(report, histories, replays, revision, decided, set(pinned), recollection)


def _keep_old_verdicts(store: Store, report: Report) -> None:
    """A fix keeps its verdict when its incident's runs have gone, or have become part of a baseline."""
    shown = {fix.id for incident in report.incidents for fix in incident.fixes}
    fixes = {fix.id: fix for fix in report.fixes}
    for case in (each for each in ledger.incidents(store) if each.noted):
        old = ledger.report_of(store, case.id)
        for fix in old.incidents[0].fixes if old else ():
            fresh = fixes.get(fix.id)
            if fix.state != "watching" and fix.id not in shown and not (fresh and fresh.rolled_back_at):
                fixes[fix.id] = fix
    report.fixes = sorted(fixes.values(), key=lambda fix: fix.at)


def _outlived(incidents: list[Case], histories: Histories, trimmed: set[str]) -> Iterator[Acceptance]:
    """A level that was accepted before the oldest run still kept now seems to begin with that run."""
    starts = {each.table.workflow: int(each.table.start.min()) for each in histories.workflows}
    for case in incidents:
        seen = case.seen
        first = starts.get(seen.workflows[0], 0) if seen.workflows[0] in trimmed else 0
        if case.outcome == "accepted" and seen.acceptance and seen.since < first:
            start = to_datetime(first)
            yield replace(seen.acceptance, since=start, at=start, reason=seen.accepted or seen.acceptance.reason)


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
                yield ChangeSeen(
                    iso(moved.time), None, "gauge", f"gauge {name} {usual:.4g} → {moved.value:.4g}", [], hours
                )


def record(desk: Desk, judgement: Judgement, now: int) -> bool:
    """False if someone has decided something meanwhile, which this verdict might undo."""
    store, report = desk.store, judgement.report
    profiled = [
        row
        for pair in zip(judgement.histories.workflows, judgement.replays, strict=True)
        for row in _profiled(*pair, report)
    ]
    with store.writing():
        if (store.fact("decided") or 0) != judgement.decided:
            return False
        _record_incidents(desk, judgement, now)
        stopped = [
            Sighting(kind="scores_stopped", key=f"{n.workflow} {n.text}", title=n.text, workflows=[n.workflow])
            for n in report.notices
            if n.kind == "scores_stopped"
        ]
        desk.reconcile(["scores_stopped", "tick_failed"], stopped, now)
        for replay in judgement.replays:
            if replay.baseline:
                fading = replay.now - replay.baseline.start > (MAX_DAYS - 30) * DAY  # Its runs will soon be left out.
                kept.save(store, replay.table.workflow, replay.baseline.start, pack(replay.baseline), pin=fading)
        ledger.save_verdict(store, report)
        profiles.replace_all(store, profiled)
        store.note("judged_revision", judgement.revision + judgement.decided)
        store.note("judged_at", now)
    if judgement.recollection:
        judgement.recollection.keep()
    return True


def _profiled(history: History, replay: Replay, report: Report) -> list[tuple[str, bytes]]:
    try:
        return profiles.packed(dict(profiles_of(history, replay, report)))
    except Exception as error:  # A page may be missing, but an incident may not.
        _log.error("a fault in whobroke while preparing the components' pages: %s", type(error).__name__)
        return []


def _record_incidents(desk: Desk, judgement: Judgement, now: int) -> None:
    report = judgement.report
    workflows = {each.name: each for each in report.workflows}
    offers = {
        incident.id: acceptance(incident, replay.table.workflow, min(replay.now, replay.last_tick), "")
        for replay in judgement.replays
        for incident in replay.state.incidents
    }
    sightings = [incident_sighting(incident, offers[incident.id]) for incident in report.incidents]
    known = ledger.incidents(desk.store)
    homes = cases.matched(sightings, known)

    def cut_off(case: Case) -> bool:
        """Whether retention has taken the runs from before the onset."""
        name = case.seen.workflows[0]
        return name in judgement.trimmed and (
            name not in workflows or parse_time(workflows[name].start) > case.seen.since - DAY
        )

    for incident, seen in zip(report.incidents, sightings, strict=True):
        charts = {key: chart for key, chart in report.charts.items() if key[0] == incident.id}
        alone: Report | None = replace(
            report,
            incidents=[incident],
            workflows=[workflows[incident.workflow]],
            breaches=[],
            notices=[],
            charts=charts,
            shapes={incident.id: report.shapes[incident.id]},
        )
        if (case := homes.get(seen.key)) and cut_off(case):  # What was known then is better evidence.
            fresh = {name: getattr(seen, name) for name in ("key", "ended", "accepted", "acceptance")}
            seen, alone = replace(case.seen, **fresh), None
        followed, entries = cases.follow(case, seen, now)
        if case is None or case.closed is not None:  # The history tells of a fix after the opening, and before the end.
            desk.file(followed, entries, now, alone)
            desk.note_fixes(ledger.find(desk.store, followed.id) or followed, incident, now)
        else:
            desk.file(replace(followed, noted=desk.note_fixes(case, incident, now).noted), entries, now, alone)
    for case in known:
        if case.closed is None and not any(case is home for home in homes.values()):
            workflow = workflows.get(case.seen.workflows[0])
            if not cut_off(case):
                why = "With the data as it is now, this is no incident of its own."
                case, entry = cases.close(case, "withdrawn", why, now)
            elif workflow and workflow.status == "nominal":
                case, entry = cases.close(case, "resolved", "The runs that are still kept are normal.", now)
            else:
                continue
            desk.file(case, [entry], now)
