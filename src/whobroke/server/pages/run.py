"""Shows one run or one conversation, and takes scores and saved cases."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Final

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.debug.one_run.explanation import looks_healthy
from whobroke.evals.recorded import append_cases, cases_of, edit_case, refuse_digests
from whobroke.ingest.dialects.scores import label_value
from whobroke.ingest.formats import otlp_writer
from whobroke.ingest.formats.logs import score_remark
from whobroke.ingest.formats.source import Source
from whobroke.live.links import links_to
from whobroke.measure.facets import parties_of
from whobroke.model.errors import InputError
from whobroke.model.run import Run, Score
from whobroke.model.text import short_id
from whobroke.queries.api import NotFoundError
from whobroke.queries.run_detail import Opened, Opener
from whobroke.queries.search import FoundRun
from whobroke.report.step_cards import Card, card
from whobroke.server.pages import comparing
from whobroke.server.pages.evals import SAVED_CASES
from whobroke.server.pages.fields import Fields
from whobroke.server.pages.links import link
from whobroke.server.pages.site import Site, download, then
from whobroke.server.receiver import RefusedError
from whobroke.signals.cost import totals
from whobroke.signals.findings import findings_of
from whobroke.store import runs, traces
from whobroke.verdict.proposals import named

LONG: Final = 2000
"""Spans. A longer run opens in outline, and is explained only when someone asks."""
ON_THE_PAGES: Final = "someone on the pages"
"""The pages have no accounts, so all who give no name count as one person."""
_STEPS: Final = 100
_PAGE_TEXT, _CARD_TEXT, _WHOLE_TEXT = 120_000, 2000, 250_000
"""Characters. Escaped, one takes up to five bytes."""
_TURNS, _TURNS_ON_A_PAGE = 3, 50
"""On each side of a run, and on the page of its conversation."""


@dataclass
class RunPages:
    site: Site
    opener: Opener

    @property
    def routes(self) -> list[Route]:
        get, post = self.site.get, self.site.post
        return [
            get("/runs/{id}/steps/{number:int}", self._step),
            get("/runs/{id}/beside", self._beside),
            get("/runs/{id}/spans.jsonl", self._spans),
            post("/runs/{id}/score", self._score),
            post("/runs/{id}/case", self._save_case),
            get("/runs/{id}", self._run, self._family),
            get("/conversation", self._conversation, self.site.facts("revision")),
        ]

    def _family(self, request: Request) -> list[traces.Trace]:
        return self.site.answers.traces_of(request.path_params["id"])

    def _run(self, request: Request, query: Fields) -> Response:
        site, family, asked = self.site, self._family(request), bool(query.exact("explain"))
        long, start = sum(trace.spans for trace in family) > LONG, query.number("from")
        opened = (
            self.opener.outline(family) if long and not (asked or query.exact("from")) else self.opener.whole(family)
        )
        run, steps, healthy = opened.run, opened.path.steps, looks_healthy(opened.run, site.settings)
        explanation = self.opener.explained(opened) if asked or not (long or healthy) else None
        marks = defaultdict[int, list[str]](list)
        for finding in run.findings or ():
            for number in finding.steps:
                marks[number] += [finding.kind] * (finding.kind not in marks[number])
        misfits = {each.step: each for each in explanation.misfits} if explanation else {}
        cause = next(iter(explanation.causes), None) if explanation else None
        return site.show(
            request,
            "run.html",
            run=run,
            base=link("trace", run.id),
            elsewhere=links_to([run.id], site.settings.trace_url, site.store).get(run.id),
            used=totals(run, site.settings.prices),
            healthy=healthy,
            explanation=explanation,
            cause=cause,
            blamed=cause.step if cause and not cause.run else None,
            marks=marks,
            misfits=misfits,
            searched=query.every("mark"),
            parties=dict(parties_of(run)),
            step_of={id(step.call): step.number for step in steps if step.call},
            cards=self._cards(opened, start),
            start=min(start, len(steps)),
            total=len(steps),
            is_outline=opened.is_outline,
            explain=asked,
            **self._around(run),
        )

    def _cards(self, opened: Opened, start: int) -> list[Card]:
        found, left, exchange = [], _PAGE_TEXT, None if opened.is_outline else opened.exchange
        for step in opened.path.steps[start : start + _STEPS]:
            found.append(card(opened.path, step, self.site.settings.prices, exchange, _CARD_TEXT, whole=False))
            if (left := left - found[-1].size) < 0:
                break
        return found

    def _around(self, run: Run) -> dict[str, object]:
        """The turns next to it in its conversation, each with its number, and how many turns there are in all."""
        if not run.conversation:
            return {"turns": [], "turns_in_all": 0}
        store = self.site.store
        skip = max(0, runs.earlier_turns(store, run.conversation, (run.start, "")) - _TURNS)
        ids, total = runs.turns_of(store, run.conversation, skip, 2 * _TURNS + 1)
        records = runs.numbered(store, [trace.run for trace in traces.named(store, ids) if trace.run]).values()
        found = sorted(map(FoundRun.of, records), key=lambda each: each.run.start)
        return {"turns": list(enumerate(found, skip + 1)), "turns_in_all": total}

    def _conversation(self, request: Request, query: Fields) -> Response:
        name, skip = query.exact("id"), query.number("from")
        ids, total = runs.turns_of(self.site.store, name, skip, _TURNS_ON_A_PAGE)
        if not (turns := sorted(self.site.selection.named(ids), key=lambda run: run.start)):
            cause = f"no run is in a conversation with the id {name!r:.60}"
            raise NotFoundError("conversation", cause, "Open one from a run's page.")
        for run in turns:
            findings_of(run, self.site.settings)
        values = {"name": name, "skip": skip, "total": total, "parties": dict(parties_of(turns[0]))}
        return self.site.show(request, "conversation.html", turns=turns, size=_TURNS_ON_A_PAGE, **values)

    def _step(self, request: Request, _: Fields) -> Response:
        opened, number = self.opener.whole(self._family(request)), request.path_params["number"]
        if number >= (total := len(opened.path.steps)):
            raise NotFoundError("step", f"this run has {total:,} steps, counted from 0", "Choose one on its page.")
        shown = card(
            opened.path, opened.path.steps[number], self.site.settings.prices, opened.exchange, _WHOLE_TEXT, True
        )
        run = opened.run
        return self.site.show(request, "step.html", run=run, base=link("trace", run.id), step=shown, total=total)

    def _beside(self, request: Request, query: Fields) -> Response:
        families = self._family(request), self.site.answers.traces_of(query.needed("other"))
        one, other = map(self.opener.whole, families)
        found = comparing.compare(one, other, self.site.settings, start := query.number("from"))
        return self.site.show(request, "beside.html", beside=found, start=start)

    def _spans(self, request: Request, _: Fields) -> Response:
        family = self._family(request)
        items = [
            item for groups in traces.groups(self.site.store, family[:1]) for group in groups for item in group.items
        ]
        name = family[0].id if re.fullmatch(r"[0-9a-f]{8,64}", family[0].id) else short_id(family[0].id)
        return download("".join(otlp_writer.lines(items)), f"run-{name}.jsonl", "application/jsonl")

    def _score(self, request: Request, form: Fields) -> Response:
        if self.site.files:
            raise RefusedError(409, "A score needs a store. Run `whobroke import` on the files, and serve that.")
        run, typed, now = self.opener.outline(self._family(request)).run, form.needed("value"), time.time_ns()
        agent = form.exact("agent") and named(form.exact("agent"), {t.agent for t in run.turns}, "agent", "agent")
        value = label_value(typed) if (number := _number(typed)) is None else number
        if len(name := form.needed("name")) > 200 or len(typed) > 200:
            raise InputError("score", "has a name or a value of over 200 characters", "Shorten it.")
        score = Score(name, value, now, agent, typed if number is None else None, form.text("comment"))
        score.by = form.text("by") or ON_THE_PAGES
        self.site.receiver.intake.take([score_remark(run.id, "", score, now)], Source("form"), now)
        return then(link("trace", run.id), "score")

    def _save_case(self, request: Request, form: Fields) -> Response:
        site, run = self.site, self.opener.whole(self._family(request)).run
        refuse_digests(site.settings)
        expected = form.text("expected") or None
        cases = list(cases_of([run], site.selection, None, bool(form.text("keep")), expected))
        if not cases:
            raise InputError("run", "its input was not recorded", "The workflow's page says how to record payloads.")
        with site.writing_files:
            site.evals[0].mkdir(parents=True, exist_ok=True)
            added = append_cases(path := site.evals[0] / SAVED_CASES, cases)
            if updated := not added and cases[0].expected is not None:
                edit_case(path, run.id, {"expected": cases[0].expected})
        return then(link("trace", run.id), "case" if added else "case updated" if updated else "known")


def _number(typed: str) -> float | None:
    """None for a word such as "pass"."""
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", typed):
        remedy = f"Write {typed.replace(',', '')} or {typed.replace(',', '.')}."
        raise InputError("value", f"the comma in {typed} can be read in two ways", remedy)
    if re.fullmatch(r"-?\d{1,3}(?:,\d{3}){1,4}(?:\.\d+|,\d{3})", typed):
        return float(typed.replace(",", ""))
    return float(typed.replace(",", ".")) if re.fullmatch(r"-?(?:\d{1,15}(?:[.,]\d+)?|\.\d+)", typed) else None
