"""Serves the web pages. Each module gives the routes of one subject, and `site` is what they share."""

from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from whobroke.queries.run_detail import Opener
from whobroke.server.pages.components import ComponentPages
from whobroke.server.pages.deciding import Deciding
from whobroke.server.pages.evals import EvalPages
from whobroke.server.pages.incidents import IncidentPages
from whobroke.server.pages.overview import OverviewPages
from whobroke.server.pages.run import RunPages
from whobroke.server.pages.runs import RunList
from whobroke.server.pages.signals import SignalPages
from whobroke.server.pages.signing_in import SigningIn
from whobroke.server.pages.site import Site


def routes(site: Site) -> list[BaseRoute]:
    opener = Opener(site.answers)
    return [
        *OverviewPages(site).routes,
        *IncidentPages(site, opener).routes,
        *Deciding(site).routes,
        *ComponentPages(site).routes,
        *RunList(site).routes,
        *RunPages(site, opener).routes,
        *SignalPages(site).routes,
        *EvalPages(site).routes,
        *SigningIn(site).routes,
        Mount("/static/report", StaticFiles(packages=[("whobroke.report", "templates/static")])),
        Mount("/static", StaticFiles(packages=[(__name__, "static")])),
    ]
