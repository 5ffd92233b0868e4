"""Puts the routes together, behind one door and with one way to refuse."""

from collections.abc import Callable
from typing import Final

from prometheus_client import generate_latest
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from whobroke.loop.answers import Answers, NotFoundError
from whobroke.loop.desk import Desk
from whobroke.model.errors import InputError
from whobroke.server import otlp_http, pages
from whobroke.server.access import Access
from whobroke.server.api import SENDING, Api, answer
from whobroke.server.bodies import Bodies
from whobroke.server.exposition import Exposition
from whobroke.server.log import log_fault
from whobroke.server.receiver import RETRY_SECONDS, Receiver, RefusedError
from whobroke.store.database import StoreUnavailableError

_HEADERS: Final = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def build(
    answers: Answers, receiver: Receiver, desk: Desk, access: Access, problems: Callable[[], list[str]]
) -> Starlette:
    bodies, exposition = Bodies(), Exposition(answers, receiver)

    async def health(_: Request) -> Response:
        found = [*problems(), *(["the store cannot be written to"] if receiver.problem else [])]
        return answer({"status": "failing" if found else "ok", "problems": found}, 503 if found else 200)

    def metrics(_: Request) -> Response:
        return Response(generate_latest(exposition), media_type="text/plain; version=0.0.4")

    def not_routed(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        hint = "Traces go to /v1/traces, with POST. The API is under /api/v1/."
        return _refuse(request, RefusedError(error.status_code, f"{error.detail}. {hint}"))

    routes = [
        *otlp_http.OtlpRoutes(receiver, bodies).routes,
        Route("/healthz", health),
        Route("/metrics", metrics),
        *Api(answers, receiver.intake, desk, bodies).routes,
        *pages.routes(answers),
    ]
    door = Middleware(_Door, access, receiver)
    return Starlette(routes=routes, middleware=[door], exception_handlers={HTTPException: not_routed})


class _Door:
    def __init__(self, app: ASGIApp, access: Access, receiver: Receiver) -> None:
        self._app, self._access, self._tally = app, access, receiver.tally

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request, path = Request(scope), scope["path"]
        try:
            sending = path.startswith("/v1/") or path in SENDING
            refusal = self._access.foreign(request.headers)
            if not refusal and path != "/healthz":
                refusal = self._access.unauthorised(request.headers.get("authorization", ""), sending=sending)
            if refusal:
                raise RefusedError(*refusal)
            await self._app(scope, receive, send_guarded)
        except Exception as error:
            refused = _as_refusal(error)
            self._tally[f"refused {refused.status}"] += 1
            await _refuse(request, refused)(scope, receive, send_guarded)


def _as_refusal(error: Exception) -> RefusedError:
    if isinstance(error, RefusedError):
        return error
    if isinstance(error, StoreUnavailableError):
        return RefusedError(503, f"The store cannot be used: {error.cause}.")
    if isinstance(error, NotFoundError):
        return RefusedError(404, f"{error.cause.capitalize()}. {error.remedy}")
    if isinstance(error, InputError):
        return RefusedError(400, f"{error.place}: {error.cause}. {error.remedy}")
    log_fault("answering a request", error)
    return RefusedError(503, "A fault in whobroke. Its log says where.")


def _refuse(request: Request, error: RefusedError) -> Response:
    path = request.scope["path"]
    if path.startswith("/api/"):
        response = answer({"error": error.message}, error.status)
    elif path.startswith("/v1/") or request.method == "POST":
        response = otlp_http.refuse(request, error)
    else:
        response = pages.page("problem.html", error.status, message=error.message)
    if error.status == 503:
        response.headers["retry-after"] = str(RETRY_SECONDS)
    if error.status == 401:
        response.headers["www-authenticate"] = 'Basic realm="whobroke", Bearer'
    return response
