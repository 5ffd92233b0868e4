"""Shows what is watched and what the judges cost, and lets a person try and add a signal."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from whobroke.ingest.formats.logs import score_remark
from whobroke.ingest.formats.source import Source
from whobroke.ingest.privacy import use
from whobroke.judging.questions import Subject
from whobroke.live.judging import judges_in, state_of
from whobroke.live.profiles import Outline
from whobroke.live.selection import StoredSelection
from whobroke.live.trying import Preview, add_signal, own_signal, preview
from whobroke.measure.facets import term
from whobroke.measure.record import lot_of
from whobroke.model.clock import LATEST
from whobroke.model.errors import InputError
from whobroke.model.own_signals import READY, OwnSignal
from whobroke.model.run import Score
from whobroke.model.settings import Settings
from whobroke.queries.api import NotFoundError
from whobroke.queries.coverage import coverage_of
from whobroke.report.judges_text import judge_blocks, signal_in_words
from whobroke.server.children import in_child
from whobroke.server.pages.fields import Fields
from whobroke.server.pages.links import address
from whobroke.server.pages.run import ON_THE_PAGES
from whobroke.server.pages.site import Site, then
from whobroke.server.receiver import RefusedError
from whobroke.store import profiles, runs
from whobroke.store.database import Store

_FIELDS: Final = ("name", "pattern", "question", "ready", "bad", "categories", "on", "only")
"""A page cannot name a Python file, which the service would then run."""
_TO_LABEL_FROM: Final = 300
_MOST_WORKFLOWS: Final = 12


def preview_in_store(path: Path, settings: Settings, name: str, own: OwnSignal, calls: int) -> Preview:
    return preview(StoredSelection((), use(settings), store=Store(path)), name, own, calls)


@dataclass
class SignalPages:
    site: Site

    @property
    def routes(self) -> list[Route]:
        get, post = self.site.get, self.site.post
        return [
            get("/signals", self._list, self._news),
            post("/signals/try", self._try),
            post("/signals/add", self._add),
            post("/signals/{name}/remove", self._remove),
            get("/signals/{name}/label", self._to_label),
            post("/signals/{name}/label", self._label),
        ]

    def _news(self, request: Request) -> object:
        judges = (f"judge:{name}" for name in judges_in(self.site.settings))
        return self.site.settings.signals, self.site.facts("judged_at", "recomputing", *judges)(request)

    def _list(self, request: Request, _: Fields, **values: Any) -> Response:
        site, now = self.site, time.time_ns()
        judges = [
            judge_blocks(title, state_of(site.store, name), now) for name, title in judges_in(site.settings).items()
        ]
        values = {"typed": dict.fromkeys(_FIELDS, ""), "found": None, "problem": None} | values
        return site.show(
            request,
            "signals.html",
            settings=site.settings,
            in_words=signal_in_words,
            judges=judges,
            ready=READY,
            coverage=[
                coverage_of(each, profiles.find(site.store, Outline, each.name))
                for each in site.answers.verdict().workflows[:_MOST_WORKFLOWS]
            ],
            waiting=runs.backlog(site.store) if site.store.fact("recomputing") else 0,
            **values,
        )

    def _typed(self, form: Fields) -> tuple[str, OwnSignal]:
        fields: dict[str, Any] = {name: form.text(name) for name in _FIELDS}
        for name in ("categories", "bad"):
            fields[name] = [each.strip().lower() for each in fields[name].split(",") if each.strip()]
        name = "_".join((fields.pop("name") or fields["ready"]).lower().split())
        if name in self.site.settings.signals:
            raise InputError("the name", f"a signal is named {name} already", "Choose another name.")
        return name, own_signal(name, fields | ({"bad": fields["bad"][0]} if len(fields["bad"]) == 1 else {}))

    def _try(self, request: Request, form: Fields) -> Response:
        site, typed = self.site, {name: form.text(name) for name in _FIELDS}
        try:
            found = in_child(preview_in_store, site.store.path, site.settings, *self._typed(form), 20)
        except InputError as error:
            (page := self._list(request, form, typed=typed, problem=error)).status_code = 400
            return page
        return self._list(request, form, typed=typed, found=found)

    def _add(self, _: Request, form: Fields) -> Response:
        site, (name, own) = self.site, self._typed(form)
        in_child(preview_in_store, site.store.path, site.settings, name, own, 0)  # It refuses what cannot work.
        return self._write(name, own)

    def _remove(self, request: Request, _: Fields) -> Response:
        return self._write(request.path_params["name"], None)

    def _write(self, name: str, own: OwnSignal | None) -> Response:
        if self.site.files:
            raise RefusedError(
                409, "These pages show files. Add the signal with `whobroke signal add`, and start again."
            )
        with self.site.writing_files:
            add_signal(self.site.settings, name, own)
        return then("/signals", "signal" if own else "no signal")

    def _question(self, request: Request) -> tuple[str, OwnSignal]:
        own = self.site.settings.signals.get(name := request.path_params["name"])
        if not (own and own.in_full.question):
            raise NotFoundError(
                "signal", f"no question for the judge is named {name!r:.60}", "The Signals page lists them."
            )
        return name, own.in_full

    def _to_label(self, request: Request, query: Fields) -> Response:
        """The runs come in random order, so that the judge's error rates come out fair."""
        site, (name, own), waiting = self.site, self._question(request), []
        judge, done = own.judge_id(site.settings.judge), 0
        for _, record in runs.page(site.store, (LATEST, ""), 0, _TO_LABEL_FROM, terms=[[term("score", name)]]):
            scores = [each for each in record.run.scores if each.name == name]
            labelled = {each.agent for each in scores if each.by}
            waiting += [
                (record.run.id, each.agent or "")
                for each in scores
                if each.judge == judge and each.agent not in labelled
            ]
            done += len(labelled)
        # A label takes a second to show in its run, so the order goes on from the last one.
        after = (
            (lot_of(query.exact("run")), query.exact("run"), query.exact("agent"))
            if query.exact("run")
            else (-1, "", "")
        )
        _, run, agent = min(
            (key for run, agent in waiting if (key := (lot_of(run), run, agent)) > after), default=(0, "", "")
        )
        found = site.selection.named([run])
        earlier = site.selection.earlier_turns(found).get(run, ())
        material = Subject(found[0], agent, earlier).material if found else None
        return site.show(
            request, "signal_labels.html", name=name, own=own, run=run, agent=agent, material=material, labelled=done
        )

    def _label(self, request: Request, form: Fields) -> Response:
        (name, own), now = self._question(request), time.time_ns()
        run, answer = self.site.answers.run(form.needed("run")), form.choice("answer", own.choices)
        value, label = own.as_score(answer)
        score = Score(name, value, now, form.exact("agent") or None, label, by=ON_THE_PAGES)
        self.site.receiver.intake.take([score_remark(run.id, "", score, now)], Source("form"), now)
        return RedirectResponse(address(f"/signals/{name}/label", run=run.id, agent=score.agent), 303)
