"""Runs a suite's trials."""

import asyncio
import contextlib
import glob
import inspect
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TextIO, TypeVar

from msgspec.structs import replace

from whobroke.evals.budget import SpendingLimit
from whobroke.evals.calling import call, described
from whobroke.evals.capture import capture_from
from whobroke.evals.cases import Case
from whobroke.evals.checks.base import Attempt
from whobroke.evals.data import as_text, digest
from whobroke.evals.grading import Grader
from whobroke.evals.journal import Journal
from whobroke.evals.playback import Playback, divert_tools, playing
from whobroke.evals.results import AuditOutcome, Ending, Trial, total
from whobroke.evals.steps import bill, steps_of
from whobroke.evals.suite import Part, Suite
from whobroke.ingest.assemble import assemble
from whobroke.ingest.files import Progress
from whobroke.ingest.formats import otlp_writer
from whobroke.ingest.formats.sdk import from_sdk
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.telemetry import Span, Telemetry
from whobroke.model.text import plural

T = TypeVar("T")


class Job(NamedTuple):
    part: Part
    case: Case
    number: int


def sampled(key: object, share: float) -> bool:
    """The same answer for the same key, so that a run that is taken up again has the same sample."""
    return int(digest(key), 16) < share * 16**16


async def side_by_side(jobs: Iterable[T], work: Callable[[T], Awaitable[bool]], at_once: int) -> None:
    """Until the jobs are done, or `work` says to stop."""
    queue = iter(jobs)

    async def worker() -> None:
        for job in queue:
            if not await work(job):
                return

    await asyncio.gather(*(worker() for _ in range(at_once)))


def _history_parameter(target: Callable[..., Any]) -> inspect.Parameter | None:
    """The first parameter takes the input, whatever its name."""
    try:
        return next((p for p in [*inspect.signature(target).parameters.values()][1:] if p.name == "history"), None)
    except (TypeError, ValueError):
        return None


@dataclass
class Runner:
    suite: Suite
    settings: Settings
    grader: Grader
    journal: Journal
    progress: Progress
    traces: TextIO | None = None
    _lost_turns: bool = False

    async def run(self, parts: list[tuple[Part, list[Case]]]) -> Ending:
        suite, done = self.suite, self.journal.results.trials
        self._capture, self._limit = (
            capture_from(suite.tracer_provider),
            SpendingLimit(suite.max_usd, sum(t.spent for t in done.values())),
        )
        self._capture.alone, self._capture.strays = suite.concurrency == 1, 0
        self._done, self._total = 0, suite.trials * sum(len(own) for _, own in parts)
        await side_by_side(self._jobs(parts), self._work, suite.concurrency)
        warnings = []
        if strays := self._capture.strays:
            warnings.append(
                f"{plural(strays, 'span')} began in threads that have no trial's context, and were left out. "
                "Pass the context on, or set concurrency to 1."
            )
        if self._lost_turns:
            warnings.append(
                "Some cases continue a conversation, and their earlier turns were not used. "
                "To get them, give the function that is run a parameter named `history`."
            )
        if suite.max_usd and not any(trial.models for trial in done.values()):
            warnings.append("The spans show no model call, so the spending cap could not see what the target costs.")
        return Ending(self._limit.stopped if self._done < self._total else None, warnings)

    def _jobs(self, parts: list[tuple[Part, list[Case]]]) -> Iterator[Job]:
        """Round by round and all parts in step, so that a run that stops early has some of everything."""
        spread = [(index / len(cases), part, case) for part, cases in parts for index, case in enumerate(cases)]
        spread.sort(key=lambda each: each[0])
        return (Job(part, case, number) for number in range(self.suite.trials) for _, part, case in spread)

    async def _work(self, job: Job) -> bool:
        trial = self.journal.results.trials.get((job.part.agent, job.case.id, job.number))
        if trial is None or any(trial.for_judges()):
            kind, before = f"{job.part.agent} {'judges' * bool(trial)}", trial.spent if trial else 0.0
            if not await self._limit.admit(kind):
                return False
            trial = trial or await self._trial(job)
            if any(trial.for_judges()):
                await self.grader.ask_judges(trial)
                self.journal.add(trial)
            self._limit.settle(kind, trial, before)
        self._done += 1
        self.progress("Running", self._done, self._total)
        return True

    async def _trial(self, job: Job) -> Trial:
        """It is on disk before anything more is paid for."""
        part, case, number = job
        assert part.target
        started = time.perf_counter()
        attempt, error = await self.attempt(case, part.target, case.input)
        seconds = time.perf_counter() - started
        trial = await self.grader.trial(part, number, attempt, error)
        trial.seconds = round(seconds, 4)
        self.journal.add(trial)
        audit = self.suite.audit
        if audit and part is self.suite and attempt.run and not error and sampled([case.id, number], audit.share):
            trial.audit = await self._audit(case, attempt.run)
            self.journal.add(trial)
        return trial

    async def attempt(
        self, case: Case, target: Callable[..., Any], given: Any, *more: Any
    ) -> tuple[Attempt, str | None]:
        if answers := case.tool_results if self.suite.recorded_tools else ():
            divert_tools(Playback(()))
        return await self.play(case, Playback(answers), target, given, *more)

    async def play(
        self, case: Case, playback: Playback, target: Callable[..., Any], given: Any, *more: Any
    ) -> tuple[Attempt, str | None]:
        with contextlib.suppress(Exception):  # A target may change its input, and some inputs cannot be copied.
            given = deepcopy(given)
        if (history := _history_parameter(target)) and (case.earlier_turns or history.default is history.empty):
            target = partial(target, history=deepcopy(list(case.earlier_turns)))
        self._lost_turns |= bool(case.earlier_turns) and not history
        with self._capture.trial() as catch, playing(playback):
            output, error = await call(target, given, *more, seconds=self.suite.timeout)
        run = self._assembled(list(map(from_sdk, catch.spans))) if catch.spans else None
        return Attempt(case, output, run, self.settings), None if error is None else described(error)

    def _assembled(self, spans: list[Span]) -> Run | None:
        first = min(spans, key=lambda span: span.start).trace_id
        for span in spans:  # Links make one run of a trial's traces, also when they are read back.
            if not span.parent_id and span.trace_id != first:
                span.links = [*span.links, first]
        items: list[Telemetry] = [*spans]
        if self.traces:
            self.grader.redactor.clean(copies := deepcopy(items))
            self.traces.writelines(otlp_writer.lines(copies))
            self.traces.flush()
        run, agents = assemble(items, self.settings), self.settings.agents
        found = {turn.agent for turn in run.turns} if run else set()
        if missed := {span.name for span in spans}.intersection(self.suite.agents) - found:
            # Such as a graph's node that calls no model. The suite says that it is an agent.
            agents = replace(agents, spans=[*agents.spans, *map(glob.escape, found | missed)])
            return assemble(items, replace(self.settings, agents=agents))
        return run

    async def _audit(self, case: Case, run: Run) -> list[AuditOutcome]:
        """With no target of its own, a skipped agent gets what the chosen one got, and its answer is the system's."""
        audit, found = self.suite.audit, []
        assert audit
        ran = {turn.agent: turn.input for turn in reversed(run.turns)}
        given = next((ran[agent] for agent in audit.agents if ran.get(agent) is not None), case.input)
        given = case.input if as_text(given) == as_text(case.input) else given  # As an object, if it was one.
        for agent in (agent for agent in audit.agents if agent not in ran):
            if audit.target:
                attempt, error = await self.attempt(case, audit.target, case.input, agent)
            else:
                target = self.suite.components[agent].target
                assert target
                attempt, error = await self.attempt(case, target, given)
            found.append(skipped := AuditOutcome(agent=agent, error=error and self.grader.kept(error)))
            skipped.verdicts = [] if error else await self.grader.verdicts(self.suite, attempt, "outcome")
            if attempt.run:
                bill(skipped, attempt.run, self.settings.prices)
                own = [step for step, _, _ in steps_of(attempt.run, self.settings.prices) if step.agent == agent]
                skipped.own_calls, skipped.own_usd = total(s.calls for s in own), total(s.usd for s in own)
        return found
