"""Makes one attempt to deliver an alert, and reads the service's answer."""

import logging
from typing import Final, NamedTuple

import httpx2
import msgspec

from whobroke.ingest.privacy import outgoing_json
from whobroke.model.clock import SECOND, retry_pause
from whobroke.model.problem import Alert
from whobroke.notify import messages
from whobroke.notify.routes import Destination

_TIMEOUT: Final = 10
# These log the address, which is the secret.
logging.getLogger("httpx2").disabled = logging.getLogger("apprise").disabled = True


class SendFailure(NamedTuple):
    problem: str
    """It never quotes the address or the answer."""
    refused: bool = False
    """The route answered, and said no. That usually needs a person to mend it."""
    pause: int = 0
    """How long the service asked to be left alone."""


def send(alert: Alert, destination: Destination, now: int) -> SendFailure | None:
    kind, alert = destination.route.to, _as_it_may_leave(alert)
    if kind == "apprise":
        return _by_apprise(alert, destination.url)
    bodies = (
        messages.pagerduty(alert, destination.secret)
        if kind == "pagerduty"
        else [messages.slack(alert) if kind == "slack" else alert]
    )
    for body in map(msgspec.json.encode, bodies):
        headers = messages.signature(alert, body, destination.secret, now // SECOND) if kind == "webhook" else {}
        if failure := request("POST", destination.url, now, body, headers | {"content-type": "application/json"}):
            return failure
    return None


def _as_it_may_leave(alert: Alert) -> Alert:
    """Its links stay as they are, since they come from the settings."""
    texts = {name: getattr(alert, name) for name in ("title", "workflows", "components", "evidence", "next_step")}
    return msgspec.structs.replace(alert, **msgspec.json.decode(outgoing_json(msgspec.json.encode(texts))))


def request(
    method: str, url: str, now: int, body: bytes = b"", headers: dict[str, str] | None = None
) -> SendFailure | None:
    """A redirect is not followed: it would lead to a host that nobody configured."""
    try:
        with httpx2.stream(method, url, content=body, headers=headers, timeout=_TIMEOUT) as answer:
            status, asked = answer.status_code, answer.headers.get("retry-after", "")
    except (httpx2.InvalidURL, UnicodeError):
        return SendFailure("the address is not a valid URL", refused=True)
    except httpx2.HTTPError as error:
        return SendFailure(f"no answer ({type(error).__name__})")
    if 200 <= status < 300:
        return None
    return SendFailure(f"HTTP {status}", status < 500 and status not in (408, 429), retry_pause(asked, now))


def _by_apprise(alert: Alert, urls: str) -> SendFailure | None:
    import apprise

    services = apprise.Apprise()
    if not services.add(urls):
        return SendFailure("Apprise does not understand the address", refused=True)
    body = "\n".join([*map(messages.inert, messages.details(alert)), *dict(messages.links(alert))]).strip()
    sent = services.notify(body, messages.inert(messages.headline(alert)), body_format=apprise.NotifyFormat.TEXT)
    return None if sent else SendFailure("Apprise could not deliver it")
