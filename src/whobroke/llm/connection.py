"""Sets up OpenAI's or Anthropic's client, so that credentials reach only the server that they are for.

Both clients read headers from the environment, such as an organisation's id or a gateway's key, and would send them to
any address.
"""

import os
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Final, NamedTuple

import httpx2

from whobroke.llm.providers import PROVIDERS
from whobroke.model.errors import InputError

_DEFAULT_URLS: Final = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_PROTOCOL_HEADERS: Final = frozenset(("host", "content-length", "content-type", "accept", "anthropic-version"))
_NO_KEY: Final = "none"
"""The clients insist on a key, even for a server that takes none."""


class Connection(NamedTuple):
    client: Any
    secrets: list[str]
    """What a server's error message must not be allowed to repeat."""


def connect(
    name: str, provider: str, base_url: str | None, api_key_env: str | None, *, timeout: float, retries: int
) -> Connection:
    """Makes no request. A provider's key goes to a `base_url` only if `api_key_env` names it."""
    package = "anthropic" if provider == "anthropic" else "openai"
    if not find_spec(package):
        raise InputError(name, "no model client is installed", "Install the extra: pip install 'whobroke[llm]'.")
    variable = api_key_env or (None if base_url else PROVIDERS[provider].key)
    key = os.environ.get(variable, "").strip() if variable else _NO_KEY
    if not key:
        raise InputError(name, f"{variable} is not set", "Put the model's API key in that variable.")

    url = base_url or PROVIDERS[provider].url
    own_url = os.environ.get(f"{package.upper()}_BASE_URL") or _DEFAULT_URLS[package]
    is_own = url is None or url.rstrip("/") == own_url.rstrip("/")
    sdk = import_module(package)
    http = sdk.DefaultHttpxClient(
        follow_redirects=False,  # A redirect would take the headers and the prompt to a host that nobody configured.
        event_hooks={"request": [] if is_own else [partial(_keep_only_our_headers, key)]},
    )
    options = {"base_url": url, "api_key": key, "timeout": timeout, "max_retries": retries, "http_client": http}
    # Anthropic's client traces itself, which would turn each of our questions into a run of the user's app.
    client = sdk.Anthropic(**options, open_telemetry=False) if package == "anthropic" else sdk.OpenAI(**options)
    custom = os.environ.get(f"{package.upper()}_CUSTOM_HEADERS", "").splitlines()
    values = [word for line in custom for word in line.partition(":")[2].split()[-1:] if len(word) > 7]
    return Connection(client, [key, *values] if variable else values)


def _keep_only_our_headers(key: str, request: httpx2.Request) -> None:
    """Only listed headers stay, so a variable that a later client starts to read cannot leak either."""
    kept = {name: value for name, value in request.headers.items() if name in _PROTOCOL_HEADERS}
    # A user name and password in the address itself have become this header by now.
    kept["authorization"] = request.headers["authorization"] if request.url.userinfo else f"Bearer {key}"
    if "x-api-key" in request.headers and "anthropic-version" in kept:
        kept["x-api-key"] = key
    request.headers = httpx2.Headers(kept | {"user-agent": "whobroke"})
