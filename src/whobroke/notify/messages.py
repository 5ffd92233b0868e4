"""Writes an alert in each service's format. Text from traces stays text: it mentions no one and makes no link."""

import base64
import binascii
import hmac
from typing import Any, Final

from whobroke.model.problem import CLOSING, Alert
from whobroke.model.text import shorten

_VERBS: Final = {"opened": "", "test": "", "revised": "Cause revised"}


def headline(alert: Alert) -> str:
    verb = _VERBS.get(alert.event, alert.event.replace("_", " ").capitalize())
    words = [verb] if alert.event in (*CLOSING, "fix_validated") else [alert.severity.capitalize(), verb.lower()]
    return f"[{', '.join(filter(None, words))}] {alert.title}"


def details(alert: Alert) -> list[str]:
    where = f" in {', '.join(alert.workflows[:5])}" if alert.workflows else ""
    step = [f"Next step: {alert.next_step}"] if alert.next_step else []
    # An incident's first lines say what is to blame, since when, and who is affected. The figures can wait.
    return [*alert.evidence[:3], *step, *alert.evidence[3:], f"whobroke {alert.incident}{where}"]


def links(alert: Alert) -> list[tuple[str, str]]:
    """Each address with its text. None comes from a trace."""
    examples = [(address, f"Example run {number}") for number, address in enumerate(alert.run_links.values(), 1)]
    return [(alert.link, "Open in whobroke"), *examples] if alert.link else examples


def slack(alert: Alert) -> dict[str, Any]:
    def section(text: str) -> dict[str, Any]:
        return {"type": "section", "text": {"type": "plain_text", "text": shorten(text, 3000), "emoji": False}}

    blocks = [section(headline(alert)), section("\n".join(details(alert)))]
    if link := "  ".join(f"<{_escaped(address)}|{text}>" for address, text in links(alert)):
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}})
    return {"text": _escaped(headline(alert)), "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def pagerduty(alert: Alert, key: str) -> list[dict[str, Any]]:
    """A trigger for an open alert wakes nobody and keeps the old title, so bad news first resolves that alert."""
    action = "resolve" if alert.event in CLOSING else "acknowledge" if alert.event == "acknowledged" else "trigger"
    event: dict[str, Any] = {"routing_key": key, "event_action": action, "dedup_key": f"whobroke-{alert.incident}"}
    if action == "trigger":
        event["payload"] = {
            "summary": shorten(headline(alert), 1024),
            "source": shorten(", ".join(alert.workflows) or "whobroke", 255),
            "severity": "critical" if alert.severity == "critical" else "error" if alert.page else "warning",
            **({"component": alert.components[0]} if alert.components else {}),
            "custom_details": {"evidence": details(alert), "confidence": alert.confidence, "runs": alert.runs},
        }
        event["links"] = [{"href": address, "text": text} for address, text in links(alert)]
    if alert.event in ("worsened", "fix_failed", "revised") and alert.page:
        return [{"routing_key": key, "event_action": "resolve", "dedup_key": event["dedup_key"]}, event]
    return [event]


def inert(text: str) -> str:
    """For services whose markup is unknown: signs that could mention, link or format become look-alikes."""
    return text.translate(str.maketrans("@<>[]", "\uff20\u2039\u203a()")).replace("://", ":\u200b//")


def signature(alert: Alert, body: bytes, secret: str, seconds: int) -> dict[str, str]:
    """The headers of the Standard Webhooks specification. A secret in another form is used as it is."""
    headers = {"webhook-id": alert.id, "webhook-timestamp": str(seconds)}
    if secret:
        try:
            key = base64.b64decode(secret[6:] + "==") if secret.startswith("whsec_") else secret.encode()
        except binascii.Error:
            key = secret.encode()
        digest = hmac.digest(key, f"{alert.id}.{seconds}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
    return headers
