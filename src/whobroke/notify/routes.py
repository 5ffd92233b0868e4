"""Decides which route gets which alert.

Addresses and keys come from the environment, and are never stored or logged.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import Final, get_args

from whobroke.model.errors import InputError
from whobroke.model.live_settings import AlertSettings, Route, Service
from whobroke.model.problem import Alert

_PAGERDUTY: Final = "https://events.pagerduty.com/v2/enqueue"
_URLS: Final = {kind: f"WHOBROKE_{kind.upper()}_URL" for kind in get_args(Service)}
_SECRETS: Final = {"pagerduty": "WHOBROKE_PAGERDUTY_KEY", "webhook": "WHOBROKE_WEBHOOK_SECRET"}
_ABOUT_US: Final = ("tick_failed", "undeliverable", "disk_nearly_full", "clock")


@dataclass(frozen=True)
class Destination:
    route: Route = field(repr=False)
    url: str = field(repr=False)
    secret: str = field(repr=False)

    def wants(self, alert: Alert) -> bool:
        route = self.route
        only = route.only or ("pages" if route.to == "pagerduty" else "all")
        if (only == "pages" and not alert.page) or (only == "escalations" and not alert.escalated):
            return False
        if alert.kind in _ABOUT_US:  # Whatever this route watches may be going unwatched.
            return True
        return (
            route.severity in ("degraded", alert.severity)
            and _among(alert.workflows, route.workflows)
            and _among(alert.components, route.components)
        )


def _among(names: list[str], patterns: list[str]) -> bool:
    return not patterns or any(fnmatchcase(name.lower(), each.lower()) for name in names for each in patterns)


def destinations(settings: AlertSettings, environment: Mapping[str, str]) -> dict[str, Destination]:
    """The routes in the settings, or with none there, one for each service whose variable is set."""
    needed = _URLS | {"pagerduty": _SECRETS["pagerduty"]}
    implied = {kind: Route(kind) for kind in get_args(Service) if environment.get(needed[kind])}
    return {name: _destination(name, route, environment) for name, route in (settings.routes or implied).items()}


def _destination(name: str, route: Route, environment: Mapping[str, str]) -> Destination:
    place, url_name, secret_name = (
        f"alert route {name}",
        route.url_env or _URLS[route.to],
        route.secret_env or _SECRETS.get(route.to, ""),
    )
    url = route.url or environment.get(url_name, "").strip() or (_PAGERDUTY if route.to == "pagerduty" else "")
    secret = environment.get(secret_name, "").strip()
    if not url or (not secret and (route.secret_env or route.to == "pagerduty")):
        raise InputError(place, f"{secret_name if url else url_name} is not set", "Set it in the environment.")
    if route.to != "apprise":
        check_url(url, place)
    elif not find_spec("apprise"):
        raise InputError(place, "Apprise is not installed", "Install the extra: pip install 'whobroke[notify]'.")
    return Destination(route, url, secret)


def check_url(url: str, place: str) -> None:
    if not re.fullmatch(r"https?://[^/\s]+\S*", url, re.IGNORECASE):
        raise InputError(place, "the address is not a URL", "It must begin with https:// or http://.")
