"""Takes the decisions that people make on an incident's page."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.batch import decisions
from whobroke.ingest.privacy import use, without_secrets
from whobroke.live.evaluate import all_decisions
from whobroke.live.intake import Intake
from whobroke.live.rollbacks import rollback_of, run_hook
from whobroke.live.tick import verdict_without_writing
from whobroke.live.tracker import ACTIONS
from whobroke.model.change import FixKind, Opinion
from whobroke.model.clock import to_datetime
from whobroke.model.errors import InputError
from whobroke.model.problem import Tracked
from whobroke.model.settings import Settings
from whobroke.queries.api import NotFoundError
from whobroke.queries.incident import standing
from whobroke.report.fix_text import monthly_cost_lines
from whobroke.server.children import in_child
from whobroke.server.pages.fields import Fields
from whobroke.server.pages.site import Site, then
from whobroke.server.receiver import RefusedError
from whobroke.store import reported
from whobroke.store.database import Store
from whobroke.verdict.hypotheses import find_hypothesis
from whobroke.verdict.proposals import Proposal, Ruling, rule


def start_fix(path: Path, settings: Settings, decisions: Path, proposal: Proposal) -> Ruling:
    """The fix is in the store if the ruling says that it has started."""
    judged = verdict_without_writing(store := Store(path), use(settings), decisions)
    ruling = rule(judged, proposal, time.time_ns())
    if ruling.started:
        Intake(store, settings.privacy).decide([ruling.fix], judged.decided)
    return ruling


@dataclass
class Deciding:
    site: Site
    _fixing: threading.Lock = field(default_factory=threading.Lock)

    @property
    def routes(self) -> list[Route]:
        acts = {"fix": self._fix, "rollback": self._roll_back, "opinion": self._opinion, "{action}": self._triage}
        return [self.site.post(f"/incidents/{{id}}/{name}", act) for name, act in acts.items()]

    def _case(self, request: Request) -> Tracked:
        return self.site.answers.case(request.path_params["id"])

    def _done(self, case: Tracked, what: str) -> Response:
        """Where the store is only a copy of some files, decisions go where `check` looks for them."""
        if self.site.files:
            with self.site.writing_files:
                for decision in reported.decisions(self.site.store):
                    decisions.record(self.site.decisions, decision)
        return then(f"/incidents/{case.id}", what)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._fixing.acquire(blocking=False):
            raise RefusedError(409, "A fix is being started or rolled back just now. Look at the incident again first.")
        try:
            yield
        finally:
            self._fixing.release()

    def _triage(self, request: Request, form: Fields) -> Response:
        site, case, action = self.site, self._case(request), request.path_params["action"]
        if action not in ACTIONS:
            raise RefusedError(404, "An incident takes no such action.")
        reason = form.needed("reason") if action == "accept" else form.text("reason") or "no reason given"
        case = site.tracker.decide(case.id, action, without_secrets(reason), form.text("for"), now := time.time_ns())
        return self._done(case, "no silence" if action == "silence" and case.silenced_until <= now else action)

    def _fix(self, request: Request, form: Fields) -> Response:
        site, case, kind = self.site, self._case(request), form.choice("kind", get_args(FixKind))
        proposal = Proposal(
            case.id,
            form.needed("component"),
            kind,
            form.time("at"),
            form.text("note"),
            form.text("model") or None if kind == "model" else None,
            override=form.text("override"),
        )
        with self._alone():
            ruling = in_child(start_fix, site.store.path, site.settings, site.decisions, proposal)
        if ruling.started:
            return self._done(case, "fix")
        again = [(name, value) for name, value in form.pairs if name in ("component", "kind", "at", "note", "model")]
        costs = monthly_cost_lines(ruling.monthly_cost)
        return site.show(request, "refused.html", case=case, ruling=ruling, costs=costs, again=again)

    def _roll_back(self, request: Request, form: Fields) -> Response:
        site, case = self.site, self._case(request)
        with self._alone():
            report = standing(site.store, case, site.decisions)
            fixes = [each for each in report.incidents[0].fixes if each.id == form.text("fix")] if report else []
            if not (report and fixes):
                raise NotFoundError(case.id, "this incident has no such fix", "Load its page again.")
            if fixes[0].state != "rolled_back":
                rollback = rollback_of(
                    fixes[0], report.now, None, form.text("reason") or "no reason given", time.time_ns()
                )
                hooked = site.settings.fixes.rollback and not (form.text("undone") or site.files)
                if hooked and (problem := run_hook(site.settings, fixes[0])):
                    remedy = "Nothing is recorded. If you undo the fix yourself, say so in the form."
                    raise InputError("the rollback hook", f"failed: {problem}", remedy)
                site.receiver.intake.decide([rollback])
        return self._done(case, "rollback")

    def _opinion(self, request: Request, form: Fields) -> Response:
        site, case = self.site, self._case(request)
        found = find_hypothesis(all_decisions(site.store, site.decisions), form.needed("hypothesis"))
        accepted = form.choice("verdict", ("accept", "reject")) == "accept"
        site.receiver.intake.decide([Opinion(found.id, to_datetime(time.time_ns()), accepted, form.needed("shown_by"))])
        return self._done(case, "opinion")
