"""Shows the page of a workflow, a component or a hand-off."""

from dataclasses import dataclass
from typing import Any, Final

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.contracts.files import declared
from whobroke.contracts.tally import Verification, verify_runs
from whobroke.live.profiles import MOST_SUBJECTS, Outline
from whobroke.live.selection import StoredSelection
from whobroke.model.clock import LATEST
from whobroke.model.profile import Profile, Subject
from whobroke.model.run import Run
from whobroke.model.text import same_name
from whobroke.queries.api import NotFoundError
from whobroke.queries.search import Search
from whobroke.review.reviewing import review
from whobroke.review.sample import sample
from whobroke.server.pages.fields import Fields
from whobroke.server.pages.links import address
from whobroke.server.pages.overview import milestones
from whobroke.server.pages.runs import rows_of
from whobroke.server.pages.site import Site
from whobroke.store import problems, profiles, traces

_LATEST: Final = 5
CONTRACT_RUNS: Final = 200
REVIEW_RUNS: Final = 300
_REVIEW_BYTES: Final = 64 * 2**20


@dataclass
class ComponentPages:
    site: Site

    @property
    def routes(self) -> list[Route]:
        views = {"/workflow": self._workflow, "/component": self._component, "/handoff": self._handoff}
        views["/review"] = self._review
        return [self.site.get(path, view, self.site.facts("judged_at")) for path, view in views.items()]

    def _workflow(self, request: Request, query: Fields) -> Response:
        name = query.exact("name")
        values = self._values(name, Subject("run"), Search(name))
        outline, steps = profiles.find(self.site.store, Outline, name), milestones(values["workflow"])
        return self.site.show(request, "workflow.html", outline=outline, milestones=steps, **values)

    def _component(self, request: Request, query: Fields) -> Response:
        workflow, name = query.exact("workflow"), query.exact("name")
        kind = query.choice("kind", ("agent", "tool", "model"))
        search = Search(
            workflow, agents=[name] * (kind == "agent"), tool=name * (kind == "tool"), model=name * (kind == "model")
        )
        values = self._values(workflow, Subject(kind, name), search)
        latest: list[Run] = [row.run for row in values["latest"]]
        setups = (turn.setup for run in latest for turn in run.turns if turn.agent == name and kind == "agent")
        calls = [call for run in latest for call in run.calls if kind == "agent" and run.agent_of(call) == name]
        return self.site.show(
            request,
            "component.html",
            setup=next(filter(None, setups), None),
            release=next((run.version for run in latest), None),
            uses=list(dict.fromkeys((call.kind, call.name) for call in calls))[:20],
            **values,
        )

    def _handoff(self, request: Request, query: Fields) -> Response:
        subject = Subject("hand-off", query.exact("sender"), query.exact("receiver"))
        search = Search(query.exact("workflow"), agents=subject[1:])
        values = self._values(search.workflow, subject, search)
        return self.site.show(request, "handoff.html", contract=self._contract(subject, search), **values)

    def _review(self, request: Request, query: Fields) -> Response:
        """Of the latest runs before any open incident, as many as can be read again in a few seconds."""
        site, latest, room = self.site, list[str](), _REVIEW_BYTES
        workflow = query.exact("workflow")
        cases = [each for each in problems.open_cases(site.store, ["incident"]) if workflow in each.seen.workflows]
        # The design is judged by how it normally works. In an incident's runs, the victims would be charged for it.
        earlier = Search(workflow, until=min((each.seen.since for each in cases), default=LATEST))
        before = earlier.page(site.selection, None, REVIEW_RUNS).runs
        ids = [each.run.id for each in before or Search(workflow).page(site.selection, None, REVIEW_RUNS).runs]
        for trace in sorted(traces.named(site.store, ids), reverse=True):
            latest += [trace.id] * (not latest or (room := room - trace.bytes - 500 * trace.spans) > 0)
        for found in sample(StoredSelection((), site.settings, store=site.store, only=latest).source(), site.settings):
            return site.show(
                request, "architecture.html", review=review(found, site.settings), cases=cases, before=bool(before)
            )
        raise NotFoundError(
            "page", "no run of this workflow has an agent or a call", "The overview lists the workflows."
        )

    def _values(self, workflow: str, subject: Subject, search: Search) -> dict[str, Any]:
        store, report = self.site.store, self.site.answers.verdict()
        found = next((each for each in report.workflows if each.name == workflow), None)
        if not (found and (profile := profiles.find(store, Profile, workflow, *subject))):
            remedy = (
                "A new one gets its page with the next verdict, and a workflow has pages for its first "
                f"{MOST_SUBJECTS} components and hand-offs. The overview has the others."
            )
            raise NotFoundError(
                "page", f"the last verdict knows no such {subject.kind.replace('run', 'workflow')}", remedy
            )
        ours = [each for each in report.incidents if each.is_open and each.workflow == workflow]
        touched = {each.id for each in ours if not subject.name or (subject.receiver or subject.name) in each.involved}
        touched |= {each.id for each in ours if each.causes[0].component == subject.name}
        filters = {"workflow": workflow, "agent": search.agents, "tool": search.tool, "model": search.model}
        return {
            "subject": subject,
            "profile": profile,
            "report": report,
            "workflow": found,
            "incidents": ours,
            "is_cause": any(each.causes[0].component == subject.name for each in ours) and not subject.receiver,
            "cases": [case for case in problems.open_cases(store, ["incident"]) if case.seen.key in touched],
            "latest": rows_of(search.page(self.site.selection, None, _LATEST).runs, self.site.settings),
            "all_runs": address("/runs", **filters),
        }

    def _contract(self, subject: Subject, search: Search) -> Verification | None:
        site = self.site
        contracts = [
            each
            for each in declared(site.settings.contracts)
            if same_name(each.terms.sender, subject.name) and same_name(each.terms.consumer, subject.receiver)
        ]
        if not contracts:
            return None
        ids = [each.run.id for each in search.page(site.selection, None, CONTRACT_RUNS).runs]
        return verify_runs(StoredSelection((), site.settings, store=site.store, only=ids).source(), contracts)
