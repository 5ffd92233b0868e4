"""Gives every page its frame, keeps it up to date, and checks its forms."""

import hmac
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from whobroke.ingest.privacy import without_secrets
from whobroke.live.selection import StoredSelection
from whobroke.live.tracker import Tracker
from whobroke.model.clock import iso
from whobroke.model.errors import InputError
from whobroke.model.settings import Settings
from whobroke.model.text import short_id
from whobroke.queries.api import Answers
from whobroke.report.drawing import timeline
from whobroke.report.html import environment
from whobroke.server.access import Access
from whobroke.server.bodies import Bodies
from whobroke.server.pages.fields import LABELS, Fields, in_a_form
from whobroke.server.pages.links import address, link
from whobroke.server.pages.sessions import Sessions
from whobroke.server.receiver import Receiver, RefusedError
from whobroke.stats.intervals import percent, range_in_words
from whobroke.store.database import Store

View = Callable[[Request, Fields], Response]
_MAX_FORM: Final = 2**17
_DONE: Final = {
    "ack": "Acknowledged. It will not be escalated.",
    "silence": "Silenced. Verdicts on fixes are still sent.",
    "no silence": "The silence has ended, so alerts are sent again.",
    "reopen": "The incident is open again. Its level no longer counts as normal.",
    "accept": "Accepted. The new level now counts as normal.",
    "fix": "The fix is recorded, and the runs after it will be its test.",
    "rollback": "The rollback is recorded.",
    "opinion": "Your decision on the hypothesis is recorded.",
    "score": "The score is stored.",
    "case": "Saved as an eval case. You can edit it on the Evals page.",
    "signal": "The signal is added to the settings. It will show here in a moment.",
    "no signal": "The signal is taken out of the settings.",
    "known": "This run is among the saved cases already, and nothing was changed.",
    "case updated": "The saved case now has this expected answer.",
    "case removed": "The case is removed.",
    "second label": "Someone else had just labelled that output differently. Both labels are kept.",
}


@dataclass
class Site:
    answers: Answers
    receiver: Receiver
    tracker: Tracker
    access: Access
    bodies: Bodies
    problems: Callable[[], list[str]]
    decisions: Path
    evals: Sequence[Path]
    """Where results lie. What the pages save goes into the first."""
    files: Sequence[Path]
    """If there are any, the store is a temporary copy of them."""
    writing_files: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.sessions, self._started = Sessions(self.store, self.access.token), secrets.token_hex(4)
        self._templates = environment("whobroke.server.pages", link=link, private=without_secrets)
        self._templates.globals |= {"percent": percent, "likely": range_in_words}
        self._templates.tests["starting"] = str.startswith
        self._templates.globals |= {"address": address, "iso": iso, "timeline": timeline, "now": time.time_ns}
        self._templates.globals |= {"labels_of": LABELS, "in_a_form": in_a_form}

    @property
    def store(self) -> Store:
        return self.answers.store

    @property
    def settings(self) -> Settings:
        return self.answers.settings

    @property
    def selection(self) -> StoredSelection:
        return StoredSelection((), self.settings, store=self.store)

    def facts(self, *names: str) -> Callable[[Request], object]:
        return lambda _: [self.store.fact(name) for name in names]

    def get(self, path: str, view: View, depends_on: Callable[[Request], object] | None = None) -> Route:
        """An open page asks again with its stamp, and gets nothing while what it depends on is the same."""

        def endpoint(request: Request) -> Response:
            if depends_on and (state := depends_on(request)) is not None:
                request.state.stamp = short_id(self._started, self.problems(), state)
                if request.headers.get("x-stamp") == request.state.stamp:
                    return Response(status_code=204)
            return view(request, Fields(request.scope["query_string"]))

        return Route(path, endpoint)

    def post(self, path: str, act: View, *, keyed: bool = True) -> Route:
        async def endpoint(request: Request) -> Response:
            if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
                raise RefusedError(403, "Forms from other web pages are not allowed.")
            async with self.bodies.read(request, _MAX_FORM) as body:
                request.state.form = form = Fields(body)
            if keyed and not hmac.compare_digest(form.exact("key").encode(), self.sessions.form_key(request).encode()):
                raise RefusedError(403, "This form is out of date, and nothing was done. Load its page again.")
            try:
                return await run_in_threadpool(act, request, form)
            except OSError as error:
                raise InputError(error.filename, str(error.strerror), "Check its rights and the free space.") from None

        return Route(path, endpoint, methods=["POST"])

    def show(self, request: Request, template: str, **values: Any) -> HTMLResponse:
        frame = {
            "here": request.scope["path"],
            "stamp": getattr(request.state, "stamp", ""),
            "key": self.sessions.form_key(request),
            "signed_in": getattr(request.state, "signed_in", False),
            "done": _DONE.get(request.query_params.get("done", "")),
            "files": self.files,
            "problems": self.problems(),
        }
        return HTMLResponse(self._templates.get_template(template).render(frame | values))

    def show_bare(self, template: str, status: int, **values: Any) -> HTMLResponse:
        """For someone who may be a stranger."""
        frame = {"here": "", "stamp": "", "signed_in": False, "done": None, "files": (), "problems": ()}
        return HTMLResponse(self._templates.get_template(template).render(frame | values), status)


def then(path: str, done: str = "") -> Response:
    return RedirectResponse(address(path, done=done), 303)


def download(content: bytes | str, name: str, media_type: str) -> Response:
    return Response(content, media_type=media_type, headers={"content-disposition": f'attachment; filename="{name}"'})
