"""Paces and retries requests to another tool's API, and explains each refusal. No message ever holds a key."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

import httpx2
import msgspec
import tenacity

from whobroke.ingest.formats.source import MAX_DOCUMENT
from whobroke.ingest.jsontext import as_object, parsed
from whobroke.model.clock import SECOND, retry_pause
from whobroke.model.errors import InputError
from whobroke.model.text import shorten

_TIMEOUT: Final = httpx2.Timeout(120, connect=10)
_TRIES, _TRIES_AT_FIRST, _TRIES_WHEN_LIMITED = 7, 3, 12
logging.getLogger("httpx2").disabled = True


class RefusalError(InputError):
    """The tool has answered, and would answer the same again."""

    def __init__(self, place: str, cause: str, remedy: str, status: int = 0) -> None:
        super().__init__(place, cause, remedy)
        self.status = status

    @property
    def no_such_route(self) -> bool:
        return self.status in (404, 405, 410, 501)


class StoppedError(Exception):
    """The process is shutting down."""


class _TransientError(Exception):
    def __init__(self, cause: str, status: int = 0, pause: float = 0) -> None:
        self.cause, self.status, self.pause = cause, status, pause


@dataclass
class Waiting:
    """How to spend a pause."""

    stopping: threading.Event = field(default_factory=threading.Event)
    tell: Callable[[str], None] = lambda _: None

    def sleep(self, seconds: float) -> None:
        if self.stopping.wait(max(0, seconds)):
            raise StoppedError


@dataclass
class PageSize:
    """As large as the tool allows, and halved whenever an answer may have failed for its size."""

    name: str
    rows: int


def address_in(variable: str, value: str) -> httpx2.URL:
    try:
        url = httpx2.URL(value.strip().strip("\"'").rstrip("/"))
    except (httpx2.InvalidURL, UnicodeError):
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError(variable, "is not the address of a server", "Give one that starts with http:// or https://.")
    return url


def variable(environment: Mapping[str, str], *names: str) -> tuple[str, str]:
    """The first of these that is set, and its value without the quotes that an env file may leave."""
    values = ((name, environment.get(name, "").strip().strip("\"'")) for name in names)
    return next((pair for pair in values if pair[1]), (names[0], ""))


class Client:
    """A redirect is not followed: it would take the keys to a host that nobody configured."""

    def __init__(
        self,
        tool: str,
        url: httpx2.URL,
        waiting: Waiting,
        *,
        url_from: str,
        keys_from: str,
        headers: Mapping[str, str] | None = None,
        auth: tuple[str, str] | None = None,
        **options: Any,
    ) -> None:
        """`url_from` and `keys_from` name the environment variables, for messages."""
        auth = auth or ((url.username, url.password) if url.userinfo else None)
        self.address = str(url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self.place = f"{tool} at {self.address}"
        self._url_from, self._keys_from, self._waiting = url_from, keys_from, waiting
        self._secrets = [word for each in (*(headers or {}).values(), *(auth or ())) for word in each.split()[-1:]]
        if not all(each.isascii() and each.isprintable() for each in (headers or {}).values()):
            raise InputError(keys_from, "holds a line break or a character that no key has", "Copy it again.")
        self._http = httpx2.Client(headers=headers, auth=auth, timeout=_TIMEOUT, **options)
        self._answered, self._last = False, 0.0

    def ask(
        self,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        post: bool = False,
        size: PageSize | None = None,
        apart: float = 0,
    ) -> Any:
        """The JSON of the answer. With `post`, the query is the body. `apart` is the least seconds between requests."""

        def attempt() -> Any:
            self._waiting.sleep(self._last + apart - time.monotonic())
            self._last = time.monotonic()
            given = {name: value for name, value in (query or {}).items() if value is not None}
            try:
                return self._once(path, given | ({size.name: size.rows} if size else {}), post)
            except (_TransientError, RefusalError) as error:
                if size and size.rows > 1 and error.status in (413, 422, 500, 504):
                    size.rows //= 2
                    if error.status in (413, 422):
                        return attempt()
                raise

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=self._enough,
            wait=self._pause,
            sleep=self._waiting.sleep,
            before_sleep=self._tell,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except _TransientError as error:
            again = "Run it again later: it goes on where it stopped."
            remedy = again if self._answered else f"Check {self._url_from}, and that the server is running."
            raise InputError(self.place, error.cause, remedy) from None

    def _enough(self, state: tenacity.RetryCallState) -> bool:
        most = _TRIES_WHEN_LIMITED if _failure(state).status == 429 else _TRIES if self._answered else _TRIES_AT_FIRST
        return state.attempt_number >= most

    def _pause(self, state: tenacity.RetryCallState) -> float:
        return _failure(state).pause or tenacity.wait_exponential(0.5, max=60)(state)

    def _tell(self, state: tenacity.RetryCallState) -> None:
        if state.upcoming_sleep >= 2:
            self._waiting.tell(f"{self.place}: {_failure(state).cause}; trying again in {state.upcoming_sleep:.0f} s")

    def _once(self, path: str, query: dict[str, Any], post: bool) -> Any:
        method, given = ("POST", {"json": query}) if post else ("GET", {"params": query})
        body = bytearray()
        try:
            with self._http.stream(method, self.address + path, **given) as answer:  # type: ignore[arg-type]
                self._answered = True
                for part in answer.iter_bytes():
                    body += part
                    if len(body) > MAX_DOCUMENT:
                        cause = f"one answer is larger than {MAX_DOCUMENT >> 20} MiB"
                        raise RefusalError(self.place, cause, "Use the tool's bulk export.", 413)
        except httpx2.HTTPError as error:
            slow = isinstance(error, httpx2.ReadTimeout)
            raise _TransientError(f"no whole answer ({type(error).__name__})", 504 * slow) from None
        if not answer.is_success:
            raise self._refusal(answer, path, body.decode(errors="replace"))
        try:
            return msgspec.json.decode(body)
        except (ValueError, RecursionError):
            text = body.decode(errors="replace").strip()
        if not isinstance(data := parsed(text), str):
            return data
        if text[:1] in ("", "{", "["):
            raise _TransientError("the answer was cut off")
        remedy = f"Check {self._url_from}: it should be the API's address, with no sign-in page in front."
        raise RefusalError(self.place, f"the answer to {path} is not JSON", remedy, 404)

    def _refusal(self, answer: httpx2.Response, path: str, text: str) -> Exception:
        status, detail = answer.status_code, as_object(text)
        said = str(detail.get("message") or detail.get("detail") or ("" if "<" in text else text))
        for secret in self._secrets:
            said = said.replace(secret, "…") if len(secret) > 3 else said
        what = f"HTTP {status}" + (f": {shorten(said.strip(), 200)}" if said.strip() else "")
        if status in (408, 409, 429) or (status >= 500 and status != 501):
            pause = retry_pause(answer.headers.get("retry-after", ""), time.time_ns()) / SECOND
            return _TransientError("its rate limit is reached" if status == 429 else what, status, pause)
        if status == 401:
            cause = "the keys are wrong" if self._secrets else "it needs a key"
            remedy = f"Check {self._keys_from}, and that {self._url_from} is the server or region that issued them."
            return RefusalError(self.place, f"{cause} (HTTP 401)", remedy, status)
        if status == 403:
            remedy = f"In {self._keys_from}, give a key that may read this project's traces and scores."
            return RefusalError(self.place, f"the key has no permission to read {path} ({what})", remedy, status)
        if answer.is_redirect:
            remedy = f"Set {self._url_from} to the final address. Redirects are not followed, to keep the keys safe."
            return RefusalError(self.place, f"it redirects (HTTP {status})", remedy, status)
        remedy = f"Check {self._url_from}, and that the server's version is one that docs/pull.md lists."
        return RefusalError(self.place, f"it refused {path} ({what})", remedy, status)


def _failure(state: tenacity.RetryCallState) -> _TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, _TransientError)
    return error
