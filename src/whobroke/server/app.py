"""Puts the routes together, with one check of access and one way to refuse."""

from typing import Final

from prometheus_client import generate_latest
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from whobroke.model.errors import InputError
from whobroke.model.text import shorten
from whobroke.queries.api import NotFoundError
from whobroke.server import otlp_http, pages
from whobroke.server.api import SENDING, Api, answer
from whobroke.server.exposition import Exposition
from whobroke.server.log import log_fault
from whobroke.server.pages.fields import LABELS, in_a_form
from whobroke.server.pages.signing_in import SIGN_IN, to_sign_in
from whobroke.server.pages.site import Site
from whobroke.server.receiver import RETRY_SECONDS, RefusedError
from whobroke.store.database import StoreUnavailableError

_HEADERS: Final = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # With none at all, a browser gives our own forms the origin "null".
}
_FOR_PROGRAMS: Final = ("/api/", "/v1/")


def build(site: Site) -> Starlette:
    receiver, exposition = site.receiver, Exposition(site.answers, site.receiver)

    async def health(_: Request) -> Response:
        found = site.problems()
        return answer({"status": "failing" if found else "ok", "problems": found}, 503 if found else 200)

    def metrics(_: Request) -> Response:
        return Response(generate_latest(exposition), media_type="text/plain; version=0.0.4")

    def not_routed(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        hint = "Traces go to /v1/traces, with POST. The API is under /api/v1/."
        said = "There is no page at this address." if _from_browser(request) else f"{error.detail}. {hint}"
        if request.method == "POST" and otlp_http.is_export(request) and not request.scope["path"].startswith("/api/"):
            receiver.tally["sender path"] += 1
            receiver.wrong_path = shorten(request.scope["path"], 200)
        return _refuse(site, request, RefusedError(error.status_code, said))

    routes = [
        *otlp_http.OtlpRoutes(receiver, site.bodies).routes,
        Route("/healthz", health),
        Route("/metrics", metrics),
        *Api(site.answers, receiver.intake, site.tracker, site.bodies).routes,
        *pages.routes(site),
    ]
    return Starlette(
        routes=routes, middleware=[Middleware(_Door, site)], exception_handlers={HTTPException: not_routed}
    )


class _Door:
    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app, self._site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path, tally = Request(scope), scope["path"], self._site.receiver.tally
        sending, static = path.startswith("/v1/") or path in SENDING, path.startswith("/static/")

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS | {"cache-control": "no-cache" if static else "no-store"})
            await send(message)

        try:
            await self._admit(request, sending=sending, to_anyone=static or path in ("/healthz", SIGN_IN))
            await self._app(scope, receive, send_guarded)
        except Exception as error:
            refused = _as_refusal(error, on_a_page=not path.startswith(_FOR_PROGRAMS))
            tally.update([f"refused {refused.status}", *[f"sender {refused.status}"] * sending])
            await _refuse(self._site, request, refused)(scope, receive, send_guarded)

    async def _admit(self, request: Request, *, sending: bool, to_anyone: bool) -> None:
        """A session opens the pages and reads the API. It writes only through forms, which carry their key."""
        site, programs = self._site, request.scope["path"].startswith(_FOR_PROGRAMS)
        refusal = site.access.foreign(request.headers)
        if not (refusal or to_anyone):
            refusal = site.access.unauthorised(request.headers.get("authorization", ""), sending=sending)
            if refusal and refusal.status == 401 and (request.method == "GET" or not programs):
                request.state.signed_in = await run_in_threadpool(site.sessions.signed_in, request)
                refusal = None if request.state.signed_in else refusal
        if refusal:
            raise RefusedError(*refusal)
        if site.files and programs and request.method == "POST":
            raise RefusedError(409, "This service shows files, and would keep nothing. Start it without FILES.")


def _from_browser(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _as_refusal(error: Exception, *, on_a_page: bool) -> RefusedError:
    if isinstance(error, RefusedError):
        return error
    if isinstance(error, StoreUnavailableError):
        return RefusedError(503, f"The store cannot be used: {error.cause}.")
    if isinstance(error, NotFoundError):
        return RefusedError(404, f"{error.cause[0].upper()}{error.cause[1:]}. {error.remedy}")
    if isinstance(error, InputError):
        return RefusedError(400, in_a_form(error) if on_a_page else f"{error.place}: {error.cause}. {error.remedy}")
    log_fault("answering a request", error)
    return RefusedError(503, "A fault in whobroke. Its log says where.")


def _refuse(site: Site, request: Request, error: RefusedError) -> Response:
    path, posted = request.scope["path"], request.method == "POST"
    is_form = otlp_http.media_type(request) == "application/x-www-form-urlencoded"
    if path.startswith("/api/"):
        response = answer({"error": error.message}, error.status)
    elif path.startswith("/v1/") or (posted and not is_form):
        response = otlp_http.refuse(request, error)
    elif error.status == 401 and _from_browser(request):
        return to_sign_in(request)
    else:
        pairs = form.pairs if (form := getattr(request.state, "form", None)) else []
        typed = [(LABELS[name], value) for name, value in pairs if name in LABELS]
        response = site.show_bare("problem.html", error.status, message=error.message, posted=posted, typed=typed)
    if error.status == 503:
        response.headers["retry-after"] = str(RETRY_SECONDS)
    if error.status == 401:  # Offered `Basic`, a browser would interrupt an open page with its own dialog.
        response.headers["www-authenticate"] = (
            "Bearer" if "x-stamp" in request.headers else 'Basic realm="whobroke", Bearer'
        )
    return response
