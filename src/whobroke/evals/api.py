"""Runs evaluations from Python, as in a test."""

import json
import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from whobroke.evals.cases import Case
from whobroke.evals.results import Results
from whobroke.evals.suite import Suite
from whobroke.ingest.privacy import use_settings
from whobroke.model.errors import InputError
from whobroke.model.text import printable

if TYPE_CHECKING:
    from whobroke.evals.summary import Summary
    from whobroke.ingest.selection import Selection

File = str | PathLike[str]


class Evaluation:
    def __init__(self, results: Results) -> None:
        self._results = results

    def _summary(self, least: float | None = None, evidence: bool = False) -> "Summary":
        from whobroke.evals.summary import summarise

        return summarise(self._results, least, evidence)

    @property
    def report(self) -> dict[str, Any]:
        """What `whobroke eval report --json` prints."""
        found: dict[str, Any] = json.loads(json.dumps(msgspec.to_builtins(self._summary())))
        return found

    def require(self, rate: float = 1.0, *, evidence: bool = False) -> None:
        """Raises AssertionError where `--min` would fail."""
        __tracebackhide__ = True
        if not 0 <= rate <= 1:
            raise InputError("require()", f"{rate!r} is no rate", "Give one from 0 to 1.")
        summary = self._summary(rate, evidence)
        assert summary.gate
        for caveat in summary.gate.caveats:
            warnings.warn(caveat, stacklevel=2)
        if not summary.gate.passed:
            lines = [f"case {each.case}: {each.reason}" for each in summary.failures[:10]]
            lines += [f"{count} not scored: {reason}" for reason, count in summary.unscored_reasons.items()]
            raise AssertionError("\n".join(map(printable, [summary.gate.reason, *lines])))


def run(
    suite: Suite, *, only: str | Sequence[str] = (), trials: int | None = None, out: File | None = None
) -> Evaluation:
    """Run the suite, or only the cases with these ids. Results are written, and taken up again, only with `out`."""
    from whobroke.evals.sessions import Session

    suite = copy(suite) if trials else suite
    suite.trials = trials or suite.trials
    session = Session(suite, use_settings(None), None if out is None else Path(out))
    return Evaluation(session.run([only] if isinstance(only, str) else only))


def _selection(files: Sequence[File], where: Mapping[str, str] | None) -> "Selection":
    from whobroke.ingest.selection import Selection

    if not files:
        raise InputError("whobroke.evals", "no traces were given", "Give a file or folder of traces.")
    return Selection(list(map(Path, files)), use_settings(None), where=list((where or {}).items()))


def run_on_traces(suite: Suite, *files: File, where: Mapping[str, str] | None = None) -> Evaluation:
    """Apply the suite's checks to recorded runs. Its target is not called."""
    from whobroke.evals.sessions import Session

    runs = (found for found, _ in _selection(files, where).runs())
    return Evaluation(Session(suite, use_settings(None)).score(runs))


def recorded_cases(
    *files: File, where: Mapping[str, str] | None = None, agent: str | None = None, keep_output: bool = False
) -> list[Case]:
    """A case of each recorded run's input, or of what `agent` was given in it."""
    from whobroke.evals.recorded import cases_of

    selection = _selection(files, where)
    return list(cases_of([found for found, _ in selection.runs()], selection, agent, keep_output))
