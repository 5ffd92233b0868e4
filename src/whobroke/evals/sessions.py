"""Carries out one evaluation, of a target or of recorded runs."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any, Final, TextIO

from whobroke.evals.budget import SpendingLimit
from whobroke.evals.calibration import VERDICTS, calibrate
from whobroke.evals.calling import wait_for
from whobroke.evals.cases import Case, beside
from whobroke.evals.data import digest
from whobroke.evals.grading import Grader
from whobroke.evals.journal import Journal, journal_at
from whobroke.evals.judge import Judge
from whobroke.evals.loading import code_digest
from whobroke.evals.results import CheckInfo, Ending, Header, Results, Trial
from whobroke.evals.runner import Runner, side_by_side
from whobroke.evals.suite import Part, Suite
from whobroke.ingest.files import Progress
from whobroke.model.clock import iso
from whobroke.model.errors import InputError
from whobroke.model.run import Run
from whobroke.model.settings import Settings

LIVE_RUNS: Final = 500
USUAL_CALLS: Final = 1000


@dataclass
class Session:
    suite: Suite
    settings: Settings
    out: Path | None = None
    progress: Progress = lambda *_: None
    tell: Callable[[str], None] = lambda _: None

    def __post_init__(self) -> None:
        self.grader = Grader(self.suite, self.settings)
        self.grader.connect()

    def run(
        self, only: Sequence[str] = (), resume: bool | None = None, live: Sequence[Run] = (), traces: Path | None = None
    ) -> Results:
        suite = self.suite
        cases = [case for case in suite.cases if not only or case.id in only]
        if not (suite.target and suite.cases):
            raise InputError(suite.place, "it has no target or no cases", "Give both, or use `whobroke eval score`.")
        if unknown := set(only) - {case.id for case in cases}:
            raise InputError(
                suite.place, f"no case has the id {min(unknown)!r}", f"The first is {suite.cases[0].id!r}."
            )
        components = [] if only else list(suite.components.values())
        header = self._header(Header(suite=suite.name, source="run", trials=suite.trials, **_identity(cases)))
        header.code = code_digest(suite.folder, Path.cwd()) if self.out else ""

        async def work(journal: Journal) -> Results:
            with (
                traces.open("a" if journal.results.trials else "w", encoding="ascii")
                if traces
                else nullcontext() as file
            ):
                ending = await self.runner(journal, file).run(
                    [(suite, cases), *((part, part.cases) for part in components)]
                )
            ending.live = await self._live(live, journal.results, ending)
            return journal.end(ending)

        with journal_at(self.out, header, resume, self.tell) as journal:
            return wait_for(work(journal))

    def runner(self, journal: Journal, traces: TextIO | None) -> Runner:
        return Runner(self.suite, self.settings, self.grader, journal, self.progress, traces)

    async def _live(self, runs: Sequence[Run], results: Results, ending: Ending) -> list[Trial]:
        """Those of this system: their workflow has most of its agents. They get only the checks in code."""
        agents = {step.agent for trial in results.of() for step in trial.steps} | set(self.suite.components)
        shared = defaultdict[str, set[str]](set)
        for run in runs:
            shared[run.workflow] |= agents.intersection(run.agents)
        ours = [
            run
            for run in runs
            if run.environment != "eval" and (not agents or 2 * len(shared[run.workflow]) > len(agents))
        ]
        if runs and not ours:
            ending.warnings.append("No live run has this suite's agents, so the cases were not compared with any.")
        trials = [await self.grader.recorded(run, judges=False) for run in ours[-LIVE_RUNS:]]
        for trial in trials:
            trial.output, trial.verdicts = "", []
        return trials

    def score(
        self,
        runs: Iterable[Run],
        max_usd: float | None = None,
        recall: Callable[[Run, Trial], None] = lambda *_: None,
        keep: Callable[[Run, Trial], None] = lambda *_: None,
        max_calls: int | None = None,
    ) -> Results:
        """Past a cap, the judges are not asked, and the code checks go on. There is always a cap of one kind."""
        limit, calls = SpendingLimit(max_usd or self.suite.max_usd), 0
        most = max_calls or (inf if limit.cap else USUAL_CALLS)
        header = self._header(Header(suite=self.suite.name, source="traces", trials=1, cases={}, cases_digest=""))
        with journal_at(self.out, header, False, self.tell) as journal:

            async def work(run: Run) -> bool:
                nonlocal calls
                recall(run, trial := await self.grader.recorded(run))
                if calls + (asked := len(list(trial.for_judges()))) > most:
                    limit.stopped = (
                        f"the judges may make {most:,} calls; to allow more, give --max-calls or a cap in dollars"
                    )
                calls += asked
                if asked and await limit.admit(""):
                    usd, unpriced, trial.usd, trial.unpriced = trial.usd, trial.unpriced, None, []  # Long paid for.
                    await self.grader.ask_judges(trial)
                    limit.settle("", trial)
                    asked -= trial.judge_calls
                    trial.usd, trial.unpriced = usd, [*unpriced, *trial.unpriced]
                calls -= asked  # A cached verdict takes no call.
                header.cases[run.id] = ""
                journal.add(trial)
                keep(run, trial)
                return True

            wait_for(side_by_side(runs, work, self.suite.concurrency))
            header.cases = dict.fromkeys(sorted(header.cases), "")
            header.cases_digest = digest(header.cases)
            journal.restate()
            return journal.end(Ending(limit.stopped))

    def _header(self, header: Header) -> Header:
        suite = self.suite
        header.started, header.topology, header.agents = iso(time.time_ns()), suite.topology, suite.agents
        header.components = {agent: _identity(part.cases)["cases_digest"] for agent, part in suite.components.items()}
        for part in suite.parts:
            header.checks += [CheckInfo(check.name, check.kind, part.agent) for check in part.checks]
            header.checks += [_judge_info(part, judge) for judge in part.judges]
        return header


def _identity(cases: list[Case]) -> Any:
    digests = {case.id: case.digest for case in cases}
    return {"cases": digests, "cases_digest": digest(digests)}


def _judge_info(part: Part, judge: Judge) -> CheckInfo:
    info = CheckInfo(judge.name, "judge", part.agent, judge.id, judge.model.model, rubric=judge.rubric)
    if judge.labels is not None:
        labels = calibrate(beside(part.folder, judge.labels))
        info.stale_labels = labels.judge not in (None, judge.id) or labels.labels != VERDICTS
        info.agreement = None if info.stale_labels else labels.confusion
    return info
