"""Checks who is at the browser, and whether a form came from one of our own pages."""

import hmac
import secrets
import time
from typing import Final

from starlette.requests import Request
from starlette.responses import Response

from whobroke.model.clock import DAY, SECOND
from whobroke.store import sessions
from whobroke.store.database import Store

LIFETIME: Final = 30 * DAY


class Sessions:
    def __init__(self, store: Store, token: str) -> None:
        """Digests are keyed by the token, so a new token ends every session."""
        self._store, self._token = store, token
        self._key = token.encode() or secrets.token_bytes(32)

    def signed_in(self, request: Request) -> bool:
        cookie = self._token and request.cookies.get(_name(request))
        return bool(cookie and sessions.holds(self._store, self._digest("session", cookie), time.time_ns()))

    def sign_in(self, request: Request, token: str, response: Response) -> bool:
        """The cookie is `Lax`, so that a link in an alert opens its page."""
        if not hmac.compare_digest(token.encode(errors="replace"), self._key):
            return False
        cookie, now = secrets.token_urlsafe(32), time.time_ns()
        sessions.begin(self._store, self._digest("session", cookie), now, now + LIFETIME)
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(_name(request), cookie, LIFETIME // SECOND, secure=secure, httponly=True, samesite="lax")
        return True

    def sign_out(self, request: Request, response: Response) -> None:
        sessions.end(self._store, self._digest("session", request.cookies.get(_name(request), "")))
        response.delete_cookie(_name(request))

    def form_key(self, request: Request) -> str:
        """Every form carries it, and no other site can read it."""
        return self._digest("form", request.cookies.get(_name(request), "")).hex()

    def _digest(self, purpose: str, cookie: str) -> bytes:
        return hmac.digest(self._key, f"{purpose} {cookie}".encode(errors="replace"), "sha256")


def _name(request: Request) -> str:
    """Browsers share cookies between the ports of a host."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"whobroke-{port}" if port.isdecimal() and port.isascii() else "whobroke"
