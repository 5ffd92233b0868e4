"""Carries out what happens to cases: each change, its history and its alerts go into the store together."""

import logging
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Final

from msgspec.structs import replace

from whobroke.live import lifecycle
from whobroke.live.links import links_to
from whobroke.model.clock import LATEST, iso, moment, parse_duration
from whobroke.model.errors import InputError
from whobroke.model.live_settings import AlertSettings
from whobroke.model.names import environment_of, is_production
from whobroke.model.problem import CLOSING, Alert, Happening, HistoryEntry, Problem, ProblemKind, Tracked
from whobroke.model.text import listing, printable, shorten
from whobroke.model.verdict import FixReport, IncidentReport, Report
from whobroke.notify.routes import Destination
from whobroke.report.problems import fix_problem
from whobroke.store import engines, outbox, problems, reported
from whobroke.store.database import Store

ACTIONS: Final = ("ack", "silence", "accept", "reopen")
_log: Final = logging.getLogger("whobroke")


@dataclass
class Tracker:
    """Call its methods within `store.writing()`."""

    store: Store
    settings: AlertSettings
    routes: Mapping[str, Destination]
    trace_url: str | None = None

    def file(self, case: Tracked, entries: list[HistoryEntry], now: int, report: Report | None = None) -> None:
        case, event, more = lifecycle.announce(case, now, self.settings.escalate_after_hours)
        entries = entries + more
        if event in CLOSING:
            outbox.queue(self.store, self.alert(case, event, now, entries[-1:]), case.routes, now)
            case = replace(case, routes=[])
        elif event:
            alert = self.alert(case, event, now, more)
            case = replace(case, routes=case.routes + self._untold(case, alert, now))
            outbox.queue(self.store, alert, case.routes, now)
        elif untold := self._untold(case, alert := self.alert(case, "opened", now), now):
            case = replace(case, routes=case.routes + untold)
            outbox.queue(self.store, alert, untold, now)
        problems.save(self.store, case, entries, report)
        for entry in entries:
            _log.info("%s %s: %s", case.id, entry.event, shorten(printable(entry.text), 400))

    def note_fixes(self, case: Tracked, incident: IncidentReport, now: int) -> Tracked:
        """Verdicts are sent even in a silence, which is often kept for the time of a fix."""
        for key, entry, fix in lifecycle.fix_news(case, incident, now):
            case = replace(case, noted=[*case.noted, key])
            problems.save(self.store, case, [entry])
            _log.info("%s %s: %s", case.id, entry.event, shorten(printable(entry.text), 400))
            if fix and entry.event in ("fix_validated", "fix_failed") and (fix.recorded or case.routes):
                self.tell(case, entry, fix, now)
        return case

    def tell(self, case: Tracked, entry: HistoryEntry, fix: FixReport, now: int) -> None:
        """Only bad news of a recorded fix pages."""
        bad = fix.recorded and fix.state == "failed" and case.closed is None
        seen = fix_problem(case.seen, fix, entry, bad)
        alert = replace(self.alert(replace(case, seen=seen), entry.event, now), fix=fix.id)
        outbox.queue(self.store, alert, [name for name, route in self.routes.items() if route.wants(alert)], now)

    def _untold(self, case: Tracked, alert: Alert, now: int) -> list[str]:
        """A route that is new, or was not set up for the `check` that opened the case, still hears of it."""
        if case.closed is not None or now < case.silenced_until or (case.acknowledged and alert.event == "opened"):
            return []
        if case.seen.part_of:
            return []
        known = [*case.routes, *[case.seen.key] * (case.seen.kind == "undeliverable")]
        return [name for name, route in self.routes.items() if name not in known and route.wants(alert)]

    def reconcile(
        self, kinds: Sequence[ProblemKind], found: Sequence[Problem], now: int, unknown: Collection[str] = ()
    ) -> None:
        """Notices of these kinds that are no longer seen are resolved, unless their key is `unknown` just now."""
        ongoing = problems.open_cases(self.store, kinds)
        ids = {(case.seen.kind, case.seen.key): case.id for case in ongoing}
        seen = {ids.get((each.kind, each.key)) or lifecycle.case_id(each): each for each in found}
        for case in ongoing:
            if case.id not in seen and not (case.seen.kind == "rule" and case.seen.key in unknown):
                closed, entry = lifecycle.close(case, "resolved", "It is no longer seen.", now)
                self.file(closed, [entry], now)
        for name, problem in seen.items():
            self.file(*lifecycle.follow(problems.find(self.store, name), self.placed(problem), now), now)

    def in_production(self, workflow: str) -> bool:
        environment = environment_of(workflow)
        return is_production(environment) or any(
            fnmatch(environment.lower(), each.lower()) for each in self.settings.also_page
        )

    def placed(self, seen: Problem) -> Problem:
        """What happens only outside production is told, but wakes no one."""
        muted = bool(seen.workflows) and not any(map(self.in_production, seen.workflows))
        return replace(seen, pages=False, muted=True) if muted else seen

    def remind(self, now: int) -> None:
        """Say what time alone has made due: an escalation, or news that a silence held back."""
        for case in problems.open_cases(self.store):
            self.file(case, [], now)

    def alert(self, case: Tracked, event: Happening, now: int, reasons: Sequence[HistoryEntry] = ()) -> Alert:
        def tidy(texts: Sequence[str]) -> list[str]:
            return [shorten(printable(text), 400) for text in texts[:20]]

        seen, ongoing = case.seen, event not in (*CLOSING, "acknowledged")
        address = self.settings.link or self.store.fact("address")
        why = [each.text for each in reasons if event == "escalated" or not ongoing]
        return Alert(
            id=uuid.uuid4().hex,
            event=event,
            time=iso(now),
            kind="outage" if seen.outage else seen.kind,
            incident=case.id,
            severity=seen.severity,
            page=ongoing and seen.pages,
            escalated=case.escalated,
            title=tidy([seen.title])[0],
            workflows=tidy(seen.workflows),
            components=tidy(seen.components),
            confidence=seen.confidence,
            evidence=tidy([*why, *seen.evidence * ongoing]),
            next_step=tidy([seen.next_step])[0] if seen.next_step and ongoing else None,
            runs=tidy(seen.runs[:3]),
            run_links=links_to(seen.runs[:3], self.trace_url, self.store),
            link=f"{address.rstrip('/')}/incidents/{case.id}" if address else None,
        )

    def decide(self, name: str, action: str, reason: str, duration: str, now: int) -> Tracked:
        """`action` is one of `ACTIONS`. Unlike the others, this makes its own transaction."""
        try:
            until = now + parse_duration(duration) if action == "silence" else now
        except ValueError as error:
            raise InputError("for", "cannot be read", str(error)) from None
        with self.store.writing():
            if action == "silence":
                return self.silence(name, until, reason, now)
            return {"ack": self.acknowledge, "accept": self.accept, "reopen": self.reopen}[action](name, reason, now)

    def acknowledge(self, name: str, reason: str, now: int) -> Tracked:
        case, entry = (
            replace(self._open(name), acknowledged=True),
            HistoryEntry(self._open(name).id, now, "acknowledged", reason),
        )
        outbox.queue(self.store, self.alert(case, "acknowledged", now, [entry]), case.routes, now)
        problems.save(self.store, case, [entry])
        return case

    def silence(self, name: str, until: int, reason: str, now: int) -> Tracked:
        """A closed case can be silenced too, for a rule that comes and goes."""
        until = min(until, LATEST)
        case = replace(problems.find(self.store, name) or self._open(name), silenced_until=until)
        text = f"Until {moment(until)}: {reason}" if until > now else f"The silence was ended: {reason}"
        problems.save(self.store, case, [HistoryEntry(case.id, now, "silenced", text)])
        return case

    def accept(self, name: str, reason: str, now: int) -> Tracked:
        case = self._open(name)
        if case.seen.acceptance is None:
            remedy = "Acknowledge or silence it, or change the rule in the settings."
            raise InputError(case.id, "is a notice, and has no level to accept", remedy)
        decision = replace(case.seen.acceptance, reason=reason)
        reported.add_decision(self.store, decision)
        case, entry = lifecycle.close(
            replace(case, seen=replace(case.seen, acceptance=decision)), "accepted", reason, now
        )
        self.file(case, [entry], now)
        return case

    def reopen(self, name: str, reason: str, now: int) -> Tracked:
        """Takes an accept back. The workflow's history is then judged again without it."""
        if (case := problems.find(self.store, name)) is None or case.outcome != "accepted" or case.closed is None:
            raise InputError(
                self.store.path, f"no accepted incident has the id {name!r}", "Only an accept can be taken back."
            )
        if not reported.withdraw_acceptances(self.store, case.id):
            remedy = "Take its entry, or the change that announced it, out of the decisions file."
            raise InputError(case.id, "was not accepted in this store", remedy)
        engines.forget(self.store, case.seen.workflows[0])
        case, _ = lifecycle.follow(case, replace(case.seen, ended=None, accepted=None), now)
        self.file(case, [HistoryEntry(case.id, now, "reopened", f"The accept was taken back: {reason}")], now)
        return case

    def _open(self, name: str) -> Tracked:
        case = problems.find(self.store, name)
        if case is None or case.closed is not None:
            ids = [each.id for each in problems.open_cases(self.store)]
            remedy = f"Open here: {listing(ids)}." if ids else "None is open. `whobroke check` brings them up to date."
            raise InputError(self.store.path, f"no open incident has the id {name!r}", remedy)
        return case
