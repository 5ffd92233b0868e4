"""One attempt to deliver one alert, and what each service's answer means."""

import logging
from typing import Final, NamedTuple

import httpx2
import msgspec

from whobroke.model.case import Alert
from whobroke.model.clock import SECOND, retry_pause
from whobroke.notify import messages
from whobroke.notify.routes import Destination

_TIMEOUT: Final = 10
# These log the address, which is the secret.
logging.getLogger("httpx2").disabled = logging.getLogger("apprise").disabled = True


class Failure(NamedTuple):
    problem: str
    """It never quotes the address or the answer."""
    final: bool = False
    pause: int = 0
    """How long the service asked to be left alone."""


def send(alert: Alert, destination: Destination, now: int) -> Failure | None:
    kind = destination.route.to
    if kind == "apprise":
        return _by_apprise(alert, destination.url)
    body = msgspec.json.encode(
        messages.slack(alert)
        if kind == "slack"
        else messages.pagerduty(alert, destination.secret)
        if kind == "pagerduty"
        else alert
    )
    headers = messages.signature(alert, body, destination.secret, now // SECOND) if kind == "webhook" else {}
    return request("POST", destination.url, now, body, headers | {"content-type": "application/json"})


def request(
    method: str, url: str, now: int, body: bytes = b"", headers: dict[str, str] | None = None
) -> Failure | None:
    """A redirect is not followed: it would lead to a host that nobody configured."""
    try:
        with httpx2.stream(method, url, content=body, headers=headers, timeout=_TIMEOUT) as answer:
            status, asked = answer.status_code, answer.headers.get("retry-after", "")
    except (httpx2.InvalidURL, UnicodeError):
        return Failure("the address is not a valid URL", final=True)
    except httpx2.HTTPError as error:
        return Failure(f"no answer ({type(error).__name__})")
    if 200 <= status < 300:
        return None
    return Failure(f"HTTP {status}", status < 500 and status not in (408, 429), retry_pause(asked, now))


def _by_apprise(alert: Alert, urls: str) -> Failure | None:
    import apprise

    services = apprise.Apprise()
    if not services.add(urls):
        return Failure("Apprise does not understand the address", final=True)
    body = "\n".join([*map(messages.inert, messages.details(alert)), *dict(messages.links(alert))]).strip()
    sent = services.notify(body, messages.inert(messages.headline(alert)), body_format=apprise.NotifyFormat.TEXT)
    return None if sent else Failure("Apprise could not deliver it")
