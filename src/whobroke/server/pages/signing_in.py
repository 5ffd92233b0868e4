"""Signs a browser in with the token, and out again."""

import re
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.server.pages.fields import Fields
from whobroke.server.pages.links import address
from whobroke.server.pages.site import Site, then

SIGN_IN = "/sign-in"


def to_sign_in(request: Request) -> Response:
    """And from there back to the page that was asked for."""
    wanted = b"?".join(filter(None, (request.scope["raw_path"], request.scope["query_string"]))).decode("latin-1")
    if lost := request.method != "GET":  # A form cannot be sent again for someone, so they go back to its page.
        wanted = "/" + request.headers.get("referer", "").partition("://")[2].partition("/")[2]
    return then(address(SIGN_IN, next=wanted * (wanted != "/"), lost=int(lost)))


@dataclass
class SigningIn:
    site: Site

    @property
    def routes(self) -> list[Route]:
        site = self.site
        return [
            site.get(SIGN_IN, self._ask),
            site.post(SIGN_IN, self._enter, keyed=False),
            site.post("/sign-out", self._leave),
        ]

    def _ask(self, request: Request, query: Fields) -> Response:
        if not self.site.access.token or self.site.sessions.signed_in(request):
            return then(_ours(query))
        return self.site.show_bare(
            "sign_in.html", 200, next=_ours(query), wrong=bool(query.exact("wrong")), lost=bool(query.exact("lost"))
        )

    def _enter(self, request: Request, form: Fields) -> Response:
        response = then(_ours(form))
        if self.site.sessions.sign_in(request, form.text("token"), response):
            return response
        return then(address(SIGN_IN, next=_ours(form), wrong=1))

    def _leave(self, request: Request, _: Fields) -> Response:
        self.site.sessions.sign_out(request, response := then(SIGN_IN))
        return response


def _ours(fields: Fields) -> str:
    """A path on this service, so that a link to the sign-in page cannot send anyone elsewhere."""
    return wanted if re.fullmatch(r"/[a-z][!-\[\]-~]*", wanted := fields.exact("next")) else "/"
