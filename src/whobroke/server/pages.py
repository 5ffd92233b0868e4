"""The pages that an alert links to."""

from typing import Any, Final, get_args
from urllib.parse import urlencode

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from whobroke.loop.answers import Answers
from whobroke.measure.findings import findings_of
from whobroke.model.case import CaseKind
from whobroke.model.path import path_of
from whobroke.report.html import render_page
from whobroke.report.run_steps import facts_of, steps_of
from whobroke.server.api import query
from whobroke.store import ledger

_STEPS: Final = 1000


def page(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(render_page(template, served=True, **values), status)


def routes(answers: Answers) -> list[Route]:
    def overview(_: Request) -> HTMLResponse:
        cases = answers.cases(incidents=None, state="open", limit=100)["items"]
        shown = {"cases": cases, "stats": answers.stats(), "shown_below": ("gauge", *get_args(CaseKind))}
        return page("overview.html", report=answers.verdict(), **shown, **answers.rules())

    def incident(request: Request) -> HTMLResponse:
        case = answers.case(request.path_params["id"])
        described = answers.describe(case)
        if report := ledger.report_of(answers.store, case.id):
            report.incidents = [
                replace(report.incidents[0], state=described["state"], closed_at=described["closed_at"])
            ]
        return page("incident.html", case=described, report=report)

    def runs(request: Request) -> HTMLResponse:
        found = answers.runs(**query(request, "workflow", "status", "since", "until"))
        older = found["next"] and "?" + urlencode({**request.query_params, "cursor": found["next"]})
        return page("runs.html", runs=found["items"], older=older)

    def run(request: Request) -> HTMLResponse:
        found, prices = answers.run(request.path_params["id"]), answers.settings.prices
        findings_of(found, answers.settings)
        steps = steps_of(path_of(found), prices)
        return page("run.html", run=found, facts=facts_of(found, prices), steps=steps[:_STEPS], more=steps[_STEPS:])

    return [Route("/", overview), Route("/incidents/{id}", incident), Route("/runs", runs), Route("/runs/{id}", run)]
