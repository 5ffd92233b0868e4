"""What is checked each minute, by the clock: rules, outages, silence, and alerts that do not get through."""

from typing import Final

import msgspec

from whobroke.loop.desk import Desk
from whobroke.loop.following import sources_behind
from whobroke.loop.measuring import look_back
from whobroke.model.case import RuleState, Sighting
from whobroke.model.clock import MINUTE, iso
from whobroke.model.packing import pack
from whobroke.model.settings import Settings
from whobroke.model.verdict import Notice
from whobroke.monitor.limits import evaluate
from whobroke.monitor.outages import outages
from whobroke.monitor.silence import traffic_stopped
from whobroke.notify.courier import undeliverable
from whobroke.store import ledger, reported, runs
from whobroke.store.database import Store

MAX_RUNS: Final = 20_000
_SKEW: Final = 5 * MINUTE
_WORKFLOWS: Final = 500
_KINDS: Final = ("outage", "rule", "broken_rule", "traffic_stopped", "undeliverable", "source_behind")


def watch(desk: Desk, settings: Settings, now: int, listening: int = 0) -> None:
    """`listening` is since when traces could have come in."""
    store = desk.store
    with store.reading():
        if runs.rebuilding(store):
            return
        pulses = runs.pulses(store, now - look_back(settings), now + _SKEW, MAX_RUNS)
        gauges, since = reported.latest_gauges(store, now + _SKEW), store.fact("rules_since") or 0
        ongoing = [case.seen for case in ledger.open_cases(store, ["outage", "traffic_stopped"])]
        stopped = {each.key: each for each in ongoing if each.kind == "traffic_stopped"}
        seen = sources_behind(store, now)
        listening = now if seen else listening
        for name in runs.workflows(store, _WORKFLOWS):
            for last, live in runs.endings(store, name, now + _SKEW, 1):
                if name in stopped and last <= stopped[name].since:
                    seen.append(stopped[name])
                elif live and now - last > 10 * MINUTE:
                    endings = runs.endings(store, name, now + _SKEW, MAX_RUNS)
                    seen += filter(None, [traffic_stopped(name, endings, now, listening)])
    outcomes = [
        evaluate(name, rule, pulses, gauges.get(rule.gauge or ""), now, since) for name, rule in settings.rules.items()
    ]
    seen += [outcome.sighting for outcome in outcomes if outcome.sighting]
    if settings.alerts.outages:
        seen += outages(pulses, [each for each in ongoing if each.kind == "outage"], now)
    unknown = [outcome.state.name for outcome in outcomes if outcome.state.state in ("waiting", "broken")]
    with store.writing():
        seen += undeliverable(store, desk.routes, now)
        desk.reconcile(_KINDS, seen, now, unknown)
        desk.remind(now)
        store.note("rule_states", pack([outcome.state for outcome in outcomes]))
        store.note("watched_at", now)


def rule_states(store: Store) -> list[RuleState]:
    return msgspec.msgpack.decode(store.fact("rule_states") or pack([]), type=list[RuleState])


def live_notices(store: Store, now: int) -> list[Notice]:
    """What a report of a store says beyond a report of the same runs in a file."""
    shown = ("outage", "rule", "traffic_stopped", "tick_failed", "undeliverable", "broken_suite", "source_behind")
    notices = [
        Notice("", case.seen.kind, f"{_in_brief(case.seen)} (id {case.id})")
        for case in ledger.open_cases(store)
        if case.seen.kind in shown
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


def _in_brief(seen: Sighting) -> str:
    return f"Rule {seen.key}: {seen.evidence[0]}" if seen.kind == "rule" else f"{seen.title}; {seen.evidence[0]}"
