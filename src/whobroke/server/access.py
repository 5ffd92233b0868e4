"""Decides who may ask for what. A web page that the user visits must not reach a service on their machine."""

import base64
import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Final, NamedTuple
from urllib.parse import urlsplit

from whobroke.model.errors import InputError

TOKEN: Final = "WHOBROKE_TOKEN"
SEND_TOKEN: Final = "WHOBROKE_SEND_TOKEN"


class Denial(NamedTuple):
    status: int
    message: str


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    send_token: str = field(repr=False)
    hosts: frozenset[str]
    any_host: bool

    def foreign(self, headers: Mapping[str, str]) -> Denial | None:
        host = headers.get("host", "")
        if not (self.any_host or self._is_ours(_name(f"//{host}"))):
            return Denial(403, "This Host is not allowed. Start the service with --allow-host NAME.")
        origin = headers.get("origin")
        if origin is not None and origin.partition("://")[2] != host and _name(origin) not in self.hosts:
            return Denial(403, "Requests from other web pages are not allowed.")
        return None

    def _is_ours(self, name: str) -> bool:
        """A page can point a name of its own at this machine, but not an address."""
        return name == "localhost" or name in self.hosts or _is_address(name)

    def unauthorised(self, header: str, *, sending: bool) -> Denial | None:
        given = _credential(header)
        if not self.token or hmac.compare_digest(given, self.token.encode()):
            return None
        if self.send_token and hmac.compare_digest(given, self.send_token.encode()):
            return None if sending else Denial(403, "This token may only send.")
        return Denial(401, "Give the token as `Authorization: Bearer TOKEN`, or in a browser sign in.")


def access_for(
    host: str, names: list[str], link: str | None, environment: Mapping[str, str], *, without_token: bool
) -> Access:
    """On a network and with a token, any name will do unless some are given: a page does not have the token."""
    token, send_token = (environment.get(name, "").strip() for name in (TOKEN, SEND_TOKEN))
    local = host == "localhost" or (_is_address(host) and ip_address(host).is_loopback)
    if send_token and send_token == (token or send_token):
        raise InputError(SEND_TOKEN, f"needs a different {TOKEN} beside it", f"Set {TOKEN} for those who read.")
    if not (local or token or without_token):
        remedy = f"Set {TOKEN}, or give --no-token if something else keeps strangers out."
        raise InputError("--host", f"anyone who reaches {host} could read every trace", remedy)
    hosts = frozenset(_name(name if "//" in name else f"//{name}") for name in (*names, link or "")) - {""}
    return Access(token, send_token, hosts, any_host=bool(token) and not local and not names)


def _name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def _credential(header: str) -> bytes:
    scheme, _, value = header.strip().partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
        return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    except ValueError:
        return b""
