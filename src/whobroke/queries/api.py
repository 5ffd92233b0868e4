"""Answers questions about a store, as plain data. The API, the pages, MCP and the commands all give these answers."""

import time
from dataclasses import dataclass
from typing import Any, Final

from msgspec.structs import asdict

from whobroke.ingest.formats.ids import normal_id
from whobroke.live.selection import StoredSelection
from whobroke.live.watching import rule_states, with_live_state
from whobroke.model.clock import LATEST, MINUTE, iso
from whobroke.model.errors import InputError, Skipped
from whobroke.model.problem import Tracked
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.text import listing
from whobroke.model.verdict import Report
from whobroke.report.runs_json import run_json
from whobroke.store import outbox, problems, reported, runs, traces, upkeep
from whobroke.store.database import Store
from whobroke.verdict.deploys import VersionVerdict, verdict_on_version

MAX_PAGE: Final = 500
Json = dict[str, Any]


class NotFoundError(InputError):
    pass


def no_run(name: str) -> NotFoundError:
    return NotFoundError("run", f"no run has the trace id {name!r:.60}", "It may be yet to come, or past retention.")


@dataclass
class Answers:
    store: Store
    settings: Settings
    _last: tuple[int | None, Report | None] = (None, None)

    def stats(self) -> Json:
        store = self.store
        with store.reading():
            times = {name: (at := store.fact(name)) and iso(at) for name in ("judged_at", "watched_at")}
            return {
                "spans": store.fact("spans") or 0,
                "runs": store.fact("runs") or 0,
                "traces_waiting": runs.backlog(store),
                "verdict_is_current": self.verdict_is_current(),
                "bytes": upkeep.size(store),
                "alerts": outbox.counts(store),
                **times,
            }

    def verdict_is_current(self) -> bool:
        changes = (self.store.fact("revision") or 0) + (self.store.fact("decided") or 0)
        return self.store.fact("judged_revision") == changes and not runs.backlog(self.store)

    def verdict_is_fresh(self) -> bool:
        """Whether a service is at work, and so the verdict is as recent as it is meant to be."""
        watched, judged = (time.time_ns() - (self.store.fact(name) or 0) for name in ("watched_at", "judged_at"))
        return watched < 2 * MINUTE and judged < 15 * MINUTE

    def verdict(self) -> Report:
        """The last one that was reached, with the notices of this minute."""
        empty = Report(
            runs=0, status="unknown", now=None, incidents=[], breaches=[], notices=[], workflows=[], skipped=Skipped()
        )
        if (judged_at := self.store.fact("judged_at")) != self._last[0]:
            self._last = judged_at, problems.last_verdict(self.store)
        report = self._last[1] or empty
        return with_live_state(report, self.store, time.time_ns())

    def version(self, name: str, workflow: str | None = None) -> VersionVerdict:
        report = self.verdict()
        if workflow and report.workflows and workflow not in (names := [each.name for each in report.workflows]):
            raise InputError("workflow", f"none is named {workflow!r:.80}", f"There are {listing(names, 12)}.")
        return verdict_on_version(report, name, workflow)

    def cases(
        self, *, incidents: bool | None, state: str | None = None, cursor: str | None = None, limit: int = 50
    ) -> Json:
        if state not in (None, "open", "closed"):
            raise InputError("state", f"{state!r} is not a state to choose by", "Give open or closed.")
        found = problems.page(
            self.store, incidents, state == "open" if state else None, _number(cursor), _limit(limit) + 1
        )
        return _page([(str(number), self.describe(case)) for number, case in found], limit)

    def case(self, name: str) -> Tracked:
        if case := problems.find(self.store, name):
            return case
        raise NotFoundError(
            self.store.path, f"no incident has the id {name!r:.60}", "`whobroke incident list` has them."
        )

    def describe(self, case: Tracked) -> Json:
        """An incident has every field that `check --json` gives it."""
        report, seen = problems.report_of(self.store, case.id), case.seen
        found: Json = {"state": "open", "summary": seen.title, "severity": seen.severity, "next_step": seen.next_step}
        found |= asdict(report.incidents[0].public) if report else {"evidence": seen.evidence, "runs": seen.runs}
        if case.closed is not None:
            found["state"] = "accepted" if case.outcome == "accepted" else "resolved"
            found["closed_at"] = iso(seen.ended or case.closed)
        return found | {
            "id": case.id,
            "kind": seen.kind,
            "open": case.closed is None,
            "components": seen.components,
            "workflows": seen.workflows,
            "acknowledged": case.acknowledged,
            "escalated": case.escalated,
            "silenced_until": iso(case.silenced_until) if case.silenced_until > time.time_ns() else None,
            "history": [
                {"time": iso(entry.time), "event": entry.event, "text": entry.text}
                for entry in problems.history(self.store, case.id)
            ],
        }

    def runs(
        self,
        *,
        workflow: str | None = None,
        status: str | None = None,
        since: int = 0,
        until: int = LATEST,
        cursor: str | None = None,
        limit: int = 50,
    ) -> Json:
        if status not in (None, "ok", "error", "paused"):
            raise InputError("status", f"{status!r:.40} is not a run's status", "Give ok, error or paused.")
        before = min(run_cursor(cursor), (until, ""))
        items = []
        for place, record in runs.page(self.store, before, since, _limit(limit) + 1, workflow=workflow, status=status):
            run = record.run
            earlier = runs.earlier_turns(self.store, run.conversation, place) if run.conversation else 0
            run.conversation_turn = run.conversation_turn or earlier + 1
            fields = run_json(run, self.settings)
            del fields["handoffs"]
            items.append((f"{place[0]}-{place[1]}", fields))
        return _page(items, limit)

    def traces_of(self, name: str) -> list[traces.Trace]:
        """Those of one run, by any of their ids or the start of one."""
        prefix = normal_id(name.strip()) or name
        found = traces.starting_with(self.store, prefix, 20) if prefix else []
        families = traces.families(self.store, [each for each in found if each.id == prefix] or found, set())
        if len(families) > 1:
            raise InputError("run", f"several runs have an id that starts with {name!r:.60}", "Give more of it.")
        if not families:
            raise no_run(name)
        return families[0]

    def run(self, name: str) -> Run:
        only = self.traces_of(name)[0].id
        for run in StoredSelection((), self.settings, id_prefix=only, store=self.store, only=[only]).source():
            return run
        raise no_run(name)

    def metrics(
        self, report: Report, *, workflow: str | None = None, cursor: str | None = None, limit: int = 50
    ) -> Json:
        found = [
            (each.name, metric) for each in report.workflows if workflow in (None, each.name) for metric in each.metrics
        ]
        skip, items = _number(cursor) or 0, []
        for number, (name, metric) in enumerate(found[skip : skip + _limit(limit) + 1], skip + 1):
            chart = report.charts.get((name, metric.metric))
            points = [{"time": iso(at), "value": value, "n": n} for at, value, n in (chart.points if chart else ())]
            items.append((str(number), {"workflow": name, **asdict(metric), "points": points}))
        return _page(items, limit)

    def rules(self) -> Json:
        gauges = reported.latest_gauges(self.store, LATEST).values()
        return {
            "rules": rule_states(self.store),
            "gauges": [{"name": each.name, "time": iso(each.time), "value": each.value} for each in gauges],
        }


def _page(found: list[tuple[str, Json]], limit: int) -> Json:
    """`found` has one item more than the page if another page follows."""
    return {"items": [item for _, item in found[:limit]], "next": found[limit - 1][0] if len(found) > limit else None}


def run_cursor(cursor: str | None) -> runs.Cursor:
    start, _, first = (cursor or "").partition("-")
    return _number(start) or LATEST, first


def _limit(limit: int) -> int:
    if not 1 <= limit <= MAX_PAGE:
        raise InputError("limit", f"must be from 1 to {MAX_PAGE}", "Follow `next` for more.")
    return limit


def _number(cursor: str | None) -> int | None:
    if cursor and not (cursor.isdecimal() and len(cursor) < 20 and int(cursor) <= LATEST):
        raise InputError("cursor", "is not one that was given out", "Pass `next` of the page before.")
    return int(cursor) if cursor else None
