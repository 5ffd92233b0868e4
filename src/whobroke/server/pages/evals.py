"""Shows eval results, comparisons, replays and saved cases, and takes labels for a judge's sample."""

from dataclasses import dataclass
from typing import Final

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.evals.calibration import ENOUGH_LABELS, calibrate
from whobroke.evals.comparison import compare
from whobroke.evals.data import as_text
from whobroke.evals.labelling import Queue, key_of, labels_path
from whobroke.evals.recorded import edit_case, saved_cases
from whobroke.evals.results import CheckInfo
from whobroke.ingest.jsontext import parsed
from whobroke.ingest.privacy import without_secrets
from whobroke.model.errors import InputError
from whobroke.model.text import short_id
from whobroke.queries.api import NotFoundError
from whobroke.report import eval_text
from whobroke.report.eval_figures import calibration_blocks, comparison_blocks
from whobroke.report.replay_text import replay_blocks
from whobroke.server.pages import result_files
from whobroke.server.pages.fields import Fields
from whobroke.server.pages.links import address
from whobroke.server.pages.site import Site, download, then
from whobroke.store import traces

_PAGE: Final = 100
SAVED_CASES: Final = "saved-cases.jsonl"


@dataclass
class EvalPages:
    site: Site

    @property
    def routes(self) -> list[Route]:
        get, judge = self.site.get, "/evals/{id}/judges/{judge:int}"
        return [
            get("/evals", self._list, self._news),
            get(f"/evals/{SAVED_CASES}", self._saved_cases),
            get("/evals/cases", self._cases, self._news),
            self.site.post("/evals/cases/{action}", self._edit_case),
            get("/evals/compare", self._compare, self._news),
            get("/evals/replays/{id}", self._replay, self._news),
            get("/evals/{id}", self._results, self._news),
            get(judge, self._queue),
            get(f"{judge}/labels.csv", self._labels),
            self.site.post(f"{judge}/label", self._label),
        ]

    def _news(self, _: Request) -> object:
        return result_files.items(self.site.evals), short_id(self._saved())

    def _saved(self) -> bytes:
        return path.read_bytes() if (path := self.site.evals[0] / SAVED_CASES).is_file() else b""

    def _list(self, request: Request, _: Fields) -> Response:
        results, replays, unread = [], [], []
        for item in result_files.items(self.site.evals):
            try:
                if item.is_replay:
                    replays.append((item, result_files.record(item)))
                else:
                    results.append((item, result_files.summary(item)))
            except InputError as error:
                unread.append(error)
        saved, places = self._saved().count(b"\n"), self.site.evals
        values = {"results": results, "replays": replays, "unread": unread, "most": result_files.MOST_FILES}
        return self.site.show(
            request, "evals.html", saved=saved, places=places, saved_in=places[0] / SAVED_CASES, **values
        )

    def _saved_cases(self, _: Request, __: Fields) -> Response:
        return download(self._saved(), SAVED_CASES, "application/jsonl")

    def _cases(self, request: Request, query: Fields) -> Response:
        cases, skip = saved_cases(path := self.site.evals[0] / SAVED_CASES)[::-1], query.number("from")
        shown = [
            (each, as_text(each.input), "" if each.expected is None else as_text(each.expected))
            for each in cases[skip : skip + _PAGE]
        ]
        later = skip + _PAGE if len(cases) > skip + _PAGE else 0
        return self.site.show(request, "cases.html", cases=shown, total=len(cases), path=path, later=later)

    def _edit_case(self, request: Request, form: Fields) -> Response:
        typed, removed = without_secrets(form.text("expected")), request.path_params["action"] == "remove"
        with self.site.writing_files:
            changes = None if removed else {"expected": parsed(typed) if typed else None}
            edit_case(self.site.evals[0] / SAVED_CASES, form.exact("case"), changes)
        return then("/evals/cases", "case removed" if removed else "case updated")

    def _results(self, request: Request, _: Fields) -> Response:
        item = result_files.find(self.site.evals, request.path_params["id"])
        summary = result_files.summary(item)
        others = [each for each in result_files.items(self.site.evals) if each != item and not each.is_replay]
        stored = traces.named(self.site.store, [each.run for each in summary.failures if each.run])
        return self.site.show(
            request,
            "results.html",
            item=item,
            summary=summary,
            eval_text=eval_text,
            stored={each.id for each in stored},
            inputs={each.id: as_text(each.input) for each in saved_cases(self.site.evals[0] / SAVED_CASES)},
            others=sorted(others, key=lambda each: not each.path.stem.startswith(summary.suite)),
        )

    def _compare(self, request: Request, query: Fields) -> Response:
        before, after = (result_files.find(self.site.evals, query.needed(side)) for side in ("before", "after"))
        found = compare(result_files.results(before), result_files.results(after), None, shared=True, evidence=False)
        blocks = comparison_blocks(found)
        return self.site.show(request, "comparison.html", before=before, after=after, found=found, blocks=blocks)

    def _replay(self, request: Request, _: Fields) -> Response:
        item = result_files.find(self.site.evals, request.path_params["id"], replay=True)
        record = result_files.record(item)
        return self.site.show(request, "replay.html", item=item, record=record, blocks=replay_blocks(record))

    def _judge(self, request: Request) -> tuple[result_files.ResultFile, CheckInfo, Queue]:
        """Labels lie beside the results, in a file for each rubric and model."""
        item = result_files.find(self.site.evals, request.path_params["id"])
        results = result_files.results(item)
        for check in [each for each in results.header.checks if each.judge][request.path_params["judge"] :][:1]:
            return item, check, Queue(results, check, labels_path(item.path, check))
        raise NotFoundError("evals", "these results have no such judge", "Their page lists the judges.")

    def _queue(self, request: Request, query: Fields) -> Response:
        item, check, queue = self._judge(request)
        waiting, skipped = list(queue.waiting.items()), query.number("skipped")
        enough = len(queue.labelled) >= ENOUGH_LABELS or (queue.labelled and not waiting)
        return self.site.show(
            request,
            "labelling.html",
            item=item,
            check=check,
            queue=queue,
            next=waiting[skipped % len(waiting)] if waiting else None,
            skipped=skipped,
            last=queue.labelled and key_of(queue.labelled[-1]),
            enough=ENOUGH_LABELS,
            blocks=calibration_blocks(calibrate(queue.path)) if enough else [],
        )

    def _label(self, request: Request, form: Fields) -> Response:
        verdict = form.choice("verdict", ("pass", "fail", "undo"))
        with self.site.writing_files:
            item, _, queue = self._judge(request)
            if verdict == "undo":
                queue.take_back(form.needed("output"))
            disputed = verdict != "undo" and queue.label(form.needed("output"), verdict == "pass")
        here = f"/evals/{item.id}/judges/{request.path_params['judge']}"
        return then(address(here, skipped=form.number("skipped"), done="second label" * disputed))

    def _labels(self, request: Request, _: Fields) -> Response:
        path = self._judge(request)[2].path
        if not path.exists():
            raise NotFoundError("labels", "nothing is labelled yet", "Label an output first.")
        return download(path.read_bytes(), "labels.csv", "text/csv")
