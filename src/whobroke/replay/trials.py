"""Runs an experiment as one suite of the eval runner, with a case for each recording in each arm."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, TextIO

from whobroke import tracing
from whobroke.evals.cases import Case
from whobroke.evals.checks.base import Attempt
from whobroke.evals.data import digest
from whobroke.evals.framework_tools import reached
from whobroke.evals.grading import Grader
from whobroke.evals.journal import Journal
from whobroke.evals.playback import Playback, divert_tools
from whobroke.evals.results import Trial, Verdict
from whobroke.evals.runner import Job, Runner
from whobroke.evals.sessions import Session
from whobroke.evals.steps import steps_of
from whobroke.evals.suite import Part
from whobroke.model.errors import InputError
from whobroke.model.text import listing
from whobroke.replay.experiment import Experiment
from whobroke.replay.recordings import Recording
from whobroke.signals.payloads import MAX_FIELDS, field_name, filled

_MOST_ITEMS: Final = 200
_NOT_PLAYED: Final = "\0"
"""Marks the error of a trial that lacked a tool's answer. That says nothing about the arm."""


def case_id(arm: str, recording: str) -> str:
    return f"{recording} in {arm}"


def items_of(value: Any, path: str = "", depth: int = 0) -> Iterator[str]:
    """Each field's value, each item of a list and each line or sentence of a long text, as `path#digest`."""
    if type(value) is dict and depth < 3:
        for name in list(value)[:MAX_FIELDS]:
            yield from items_of(value[name], f"{path}.{field_name(name)}".lstrip("."), depth + 1)
    elif type(value) is list:
        yield from (f"{path}[]#{digest(item)[:8]}" for item in value)
    elif type(value) is str and len(parts := value.replace(". ", ".\n").splitlines()) > 1:
        yield from (f"{path}#{digest(part.strip())[:8]}" for part in parts if part.strip())
    elif filled(value):
        yield f"{path}#{digest(value)[:8]}"


@dataclasses.dataclass(kw_only=True)
class Replaying(Session):
    experiment: Experiment
    recordings: Sequence[Recording]

    def __post_init__(self) -> None:
        self.planned = {case_id(arm, each.id): (arm, each) for each in self.recordings for arm in self.experiment.arms}
        self.suite.cases[:] = [
            Case(r.input, id=name, labels=r.labels, earlier_turns=r.earlier_turns, signal_limits=r.signal_limits)
            for name, (_, r) in self.planned.items()
        ]
        self.suite.check_signals(self.suite.cases)
        if not (self.experiment.has_checks or self.recordings[0].signal_limits):
            remedy = "Give it checks, or receivers with checks. With --incident, the incident's symptom is checked."
            raise InputError(f"the experiment {self.experiment.name!r}", "it needs checks", remedy)
        divert_tools(Playback((), self.experiment.sandbox, self.experiment.live_tools))
        self.refuse_unwrapped({answer.tool for each in self.recordings for answer in each.answers}, "would reach")
        self.grader = _Grader(self)
        self.grader.connect()

    def refuse_unwrapped(self, tools: set[str], verb: str) -> None:
        if real := sorted(tools - tracing.decorated_tools - reached - self.experiment.live_tools):
            remedy = (
                "Put @whobroke.tool on its function, or have your framework make the tool when the file is imported. "
                "If it is harmless, or no arm calls it, name it in live_tools."
            )
            raise InputError(
                f"the experiment {self.experiment.name!r}", f"an arm {verb} the real {listing(real)}", remedy
            )

    def runner(self, journal: Journal, traces: TextIO | None) -> Runner:
        runner = _Runner(self.suite, self.settings, self.grader, journal, self.progress, traces)
        runner.replaying = self
        return runner


class _Runner(Runner):
    replaying: Replaying

    def _jobs(self, parts: list[tuple[Part, list[Case]]]) -> Iterator[Job]:
        """Case by case through all arms, so that neither the time of day nor the cap favours one."""
        return (Job(self.suite, case, number) for number in range(self.suite.trials) for case in parts[0][1])

    async def attempt(
        self, case: Case, target: Callable[..., Any], given: Any, *more: Any
    ) -> tuple[Attempt, str | None]:
        (arm, recording), experiment = self.replaying.planned[case.id], self.replaying.experiment
        playback = Playback(recording.answers, experiment.sandbox, experiment.live_tools)
        attempt, error = await self.play(case, playback, experiment.arms[arm], given)
        calls = attempt.run.calls if attempt.run else ()
        self.replaying.refuse_unwrapped({call.name for call in calls if call.kind == "tool"}, "has reached")
        missed = playback.missed[0] if playback.missed else error if error and "UnrecordedCallError" in error else None
        return attempt, _NOT_PLAYED + missed if missed else error


class _Grader(Grader):
    def __init__(self, replaying: Replaying) -> None:
        super().__init__(replaying.suite, replaying.settings)
        self._planned = replaying.planned

    async def trial(self, part: Part, number: int, attempt: Attempt, error: str | None) -> Trial:
        """Checks see the run's own id, and never the arm."""
        name = attempt.case.id
        blind = attempt._replace(case=dataclasses.replace(attempt.case, id=self._planned[name][1].id))
        trial = await super().trial(part, number, blind, error)
        trial.case = name
        if error and error.startswith(_NOT_PLAYED):
            trial.error, trial.verdicts = None, [Verdict("tools", None, self.kept(error[1:]))]
            for step in trial.steps:
                step.error, step.verdicts = None, []
        elif attempt.run:
            for step, (_, given, _) in zip(trial.steps, steps_of(attempt.run, self.prices), strict=True):
                step.items = list(dict.fromkeys(items_of(given)))[:_MOST_ITEMS] if step.sender else []
        return trial
