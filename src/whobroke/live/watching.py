"""Checks each minute for broken rules, stopped traffic, and alerts that do not get through."""

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Final

import msgspec
from msgspec.structs import replace

from whobroke.live.following import sources_behind
from whobroke.live.measuring import look_back
from whobroke.live.tracker import Tracker
from whobroke.measure.record import RunBrief
from whobroke.model.clock import MINUTE, SECOND, iso
from whobroke.model.packing import pack
from whobroke.model.problem import Problem, RuleState
from whobroke.model.settings import Settings
from whobroke.model.verdict import Notice, Report, Status
from whobroke.monitor.detectors.clock import Arrival, wrong_clocks
from whobroke.monitor.detectors.rule import Courses, evaluate
from whobroke.monitor.detectors.silence import GRACE, LOOK_BACK, RETIRED_AFTER, traffic_stopped
from whobroke.notify.disk import nearly_full
from whobroke.notify.dispatcher import undeliverable
from whobroke.store import problems, reported, runs
from whobroke.store.database import Store
from whobroke.verdict.check import FailOn, worst

MAX_RUNS: Final = 20_000
_SKEW: Final = 5 * MINUTE
_WORKFLOWS: Final = 500
_FOR_EACH_WORKFLOW: Final = 200
"""So many of a workflow's runs are read, however busy the others are."""
_STILL_ARRIVING: Final = 15 * SECOND
_KINDS: Final = (
    "outage",  # Only stores of an earlier format have these, and they are closed.
    *("rule", "broken_rule", "traffic_stopped"),
    *("undeliverable", "source_behind", "clock", "disk_nearly_full"),
)


def watch(
    tracker: Tracker, settings: Settings, now: int, listening: int = 0, arrivals: Mapping[str, Arrival] | None = None
) -> None:
    """`listening` is since when traces could have come in. `arrivals` are the traces that were not on time."""
    store, arrivals = tracker.store, arrivals or {}
    ended, seen = wrong_clocks(arrivals, now)
    if ended or store.fact("clocks_wrong"):  # What turns out to be history gets its own dates back.
        with store.writing():
            runs.judge_at(store, {trace: each.time + each.offset for trace, each in arrivals.items()} | ended)
            store.note("clocks_wrong", bool(ended))
    with store.reading():
        if runs.rebuilding(store):
            return
        briefs = _recent_briefs(store, now - look_back(settings), now)
        gauges, since = reported.latest_gauges(store, now + _SKEW), store.fact("rules_since") or 0
        ongoing = [case.seen for case in problems.open_cases(store, _KINDS)]
        seen += (behind := sources_behind(store, now))
        # While history is coming in, or a source is behind, the last run that is known says nothing.
        unsure = behind or any(now - each.time < _STILL_ARRIVING for each in arrivals.values())
        seen += _silences(store, briefs, ongoing, now, None if unsure else listening)
    courses = msgspec.msgpack.decode(store.fact("courses") or pack({}), type=dict[str, Courses])
    outcomes = {
        name: evaluate(name, rule, briefs, gauges.get(rule.gauge or ""), now, since, courses.get(name, {}))
        for name, rule in settings.rules.items()
    }
    seen += [problem for outcome in outcomes.values() for problem in outcome.problems]
    seen += nearly_full(store.path, already=any(each.kind == "disk_nearly_full" for each in ongoing))
    unknown = [key for outcome in outcomes.values() for key in outcome.unjudged]
    with store.writing():
        seen += undeliverable(store, tracker.routes, now)
        tracker.reconcile(_KINDS, seen, now, unknown)
        tracker.remind(now)
        store.note("rule_states", pack([outcome.state for outcome in outcomes.values()]))
        store.note("courses", pack({name: outcome.courses for name, outcome in outcomes.items()}))
        store.note("watched_at", now)


def _recent_briefs(store: Store, since: int, now: int) -> list[RunBrief]:
    """The oldest first."""
    found = runs.briefs(store, since, now + _SKEW, MAX_RUNS)
    for name in runs.workflows(store, _WORKFLOWS) if len(found) == MAX_RUNS else ():
        found += runs.briefs(store, since, now + _SKEW, _FOR_EACH_WORKFLOW, name)
    return sorted({brief.id: brief for brief in found}.values(), key=attrgetter("end"))


def _silences(
    store: Store, briefs: list[RunBrief], ongoing: list[Problem], now: int, listening: int | None
) -> Iterator[Problem]:
    """With no `listening`, only those that are open already."""
    stopped = {each.key: each for each in ongoing if each.kind == "traffic_stopped"}
    latest = {brief.workflow: brief.end for brief in briefs}
    for name in runs.workflows(store, _WORKFLOWS):
        last, live = runs.last_ending(store, name, now + _SKEW)
        if name in stopped and max(last, latest.get(name, 0)) <= stopped[name].since + MINUTE:
            yield stopped[name]
        elif listening is not None and GRACE < now - max(last, latest.get(name, 0)) < RETIRED_AFTER:
            traffic = runs.traffic(store, name, last - LOOK_BACK, last)
            # Runs that were sent while the service was down are lost. History that it was given has no such gap.
            heard = max(listening if live else 0, latest.get(name, 0))
            yield from filter(None, [traffic_stopped(name, traffic, now, heard)])


def rule_states(store: Store) -> list[RuleState]:
    return msgspec.msgpack.decode(store.fact("rule_states") or pack([]), type=list[RuleState])


def with_live_state(report: Report, store: Store, now: int) -> Report:
    """The report with what is known of this minute. A firing rule or a silence is part of its status."""
    cases = [case.seen for case in problems.open_cases(store, ["rule", "traffic_stopped"])]
    workflows = []
    for workflow in report.workflows:
        for seen in (each for each in cases if workflow.name in each.workflows):
            if seen.kind != "traffic_stopped":
                workflow = replace(workflow, status=worst([workflow.status, seen.severity]))
            elif workflow.status == "nominal":
                workflow = replace(workflow, status="unknown", lacking=f"{seen.title}. {seen.evidence[0]}")
        workflows.append(workflow)
    statuses: list[Status] = [each.severity for each in cases if each.kind != "traffic_stopped"]
    silent = any(each.kind == "traffic_stopped" for each in cases)
    status = worst([*statuses, *(each.status for each in workflows)], silent=silent)
    covered = {(seen.kind, name) for seen in cases for name in seen.workflows}
    notices = [notice for notice in report.notices if (notice.kind, notice.workflow) not in covered]
    return replace(report, status=status, workflows=workflows, notices=[*_live_notices(store, now), *notices])


def fails_now(store: Store, gate: FailOn) -> bool:
    """Whether a rule or a sure silence should make `check` exit 1."""
    return any(
        gate.catches(case.seen)
        for case in problems.open_cases(store, ["rule", "traffic_stopped"])
        if case.seen.kind != "traffic_stopped" or (case.seen.pages and not case.acknowledged)
    )


def _live_notices(store: Store, now: int) -> list[Notice]:
    notices = [
        Notice("", case.seen.kind, f"{_in_brief(case.seen)} (id {case.id})")
        for case in problems.open_cases(store)
        if case.seen.kind not in ("incident", "broken_rule", "scores_stopped")
    ]
    for rule in rule_states(store):
        if rule.state == "broken":
            notices.append(Notice("", "broken_rule", f"Rule {rule.name} cannot be evaluated: {rule.text}"))
    for gauge in list(reported.latest_gauges(store, now + _SKEW).values())[:20]:
        notices.append(Notice("", "gauge", f"The gauge {gauge.name} was {gauge.value:.6g} at {iso(gauge.time)}."))
    if count := store.fact("unreadable"):
        text = (
            f"Measuring failed for {count:,} traces. Their spans are kept: upgrade, and run `whobroke store rebuild`."
        )
        notices.append(Notice("", "unreadable", text))
    return notices


def _in_brief(seen: Problem) -> str:
    return f"Rule {seen.key}: {seen.evidence[0]}" if seen.kind == "rule" else f"{seen.title}. {seen.evidence[0]}"
