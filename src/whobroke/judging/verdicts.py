"""Gets verdicts on chosen runs within the budget, and remembers those that there are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Final, NamedTuple, Protocol

from whobroke.evals.calling import described
from whobroke.evals.judge import Choice
from whobroke.judging.questions import Question, Subject
from whobroke.judging.state import JudgeState
from whobroke.judging.statistics import Verdict
from whobroke.measure.record import LOTS
from whobroke.model.change import JudgedShift
from whobroke.model.clock import DAY
from whobroke.model.run import Run, Score
from whobroke.model.text import shorten

REMEMBERED: Final = 35 * DAY
_TRIES: Final = 3
_LOADED_AT_ONCE: Final = 32


class Series(NamedTuple):
    """One question about one agent, or about the whole run."""

    question: Question
    workflow: str
    agent: str


class Runs(Protocol):
    """Where the runs are. A run's time is its end, and a period includes its `high` end only."""

    def times(self, workflow: str, agent: str, low: int, high: int) -> Sequence[int]:
        """Of the runs that this agent took part in, in order."""

    def draw(self, workflow: str, agent: str, low: int, high: int, most: int, lots: int = LOTS) -> list[str]:
        """The ids of such runs whose lot is below `lots`. They come in the order of their lots, which is random."""

    def load(self, ids: Sequence[str]) -> list[tuple[Run, Sequence[Run]]]:
        """Each with the earlier turns of its conversation."""

    def scored(self, name: str, since: int, *, by_people: bool = False) -> Iterator[Run]:
        """The runs that have a score of this name. They lack their text."""

    def save(
        self, state: JudgeState, scores: Sequence[tuple[Run, Score]] = (), shifts: Sequence[JudgedShift] = ()
    ) -> None:
        """A score with no value and no label withdraws the judge's earlier one."""


class Verdicts:
    def __init__(self, runs: Runs, state: JudgeState, clock: Callable[[], int]) -> None:
        self._runs, self._state, self._clock = runs, state, clock
        self._known: dict[Question, defaultdict[tuple[str, str], dict[str, Verdict]]] = {}
        self._tries = Counter[tuple[Series, str]]()
        self._pool = ThreadPoolExecutor(4)

    def of(self, series: Series, now: int) -> dict[str, Verdict]:
        """By the ids of their runs."""
        if (question := series.question) not in self._known:
            self._known[question] = defaultdict(dict)
            for run in self._runs.scored(question.name, now - REMEMBERED):
                self._note(question, run)
        return self._known[question][series[1:]]

    def between(self, series: Series, low: int, high: int) -> dict[str, Verdict]:
        return {name: each for name, each in self.of(series, high).items() if low < each.end <= high}

    def forget(self, before: int) -> None:
        for known in (each for by_agent in self._known.values() for each in by_agent.values()):
            for name in [name for name, each in known.items() if each.end < before]:
                del known[name]
        self._tries = self._tries if len(self._tries) < 100_000 else Counter()

    def _note(self, question: Question, run: Run) -> None:
        for score in run.scores:
            # Earlier releases kept a suite's verdicts without their judge's id.
            ours = score.judge == question.id or (question.history_days == 1 and not (score.judge or score.by))
            if score.name == question.name and ours and (badness := question.badness(score)) is not None:
                self._known[question][run.workflow_key, score.agent or ""][run.id] = Verdict(
                    run.end, badness, run.conversation
                )

    def judge(self, series: Series, ids: Sequence[str], most: int, now: int, *, afresh: bool = False) -> bool:
        """Judges these runs in their order, until `most` have gained a verdict. False if the budget stopped it."""
        known = self.of(series, now)
        goal, waiting = len(known) + most, (n for n in ids if n not in known and self._tries[series, n] < _TRIES)
        while len(known) < goal and (part := list(islice(waiting, min(_LOADED_AT_ONCE, goal - len(known))))):
            if not self._state.budget.room(self._clock(), series.question.calls_each):
                return False
            subjects = [Subject(run, series.agent, earlier) for run, earlier in self._runs.load(part)]
            for each in subjects:  # Another process may have judged it.
                self._note(series.question, each.run)
            self._tries.update((series, name) for name in set(part) - {each.run.id for each in subjects})
            subjects = [each for each in subjects if each.run.id not in known]
            if sum(1 for _ in self._ask(series, subjects, afresh=afresh, keep=True)) < len(subjects):
                return False
        return True

    def ask_again(self, series: Series, ids: Sequence[str]) -> Iterator[tuple[float, float]]:
        """Pairs of a run's stored badness and a new one, which is not kept."""
        subjects = [Subject(run, series.agent, earlier) for run, earlier in self._runs.load(ids)]
        for run, score in self._ask(series, subjects, afresh=True, keep=False):
            if score and (badness := series.question.badness(score)) is not None:
                yield self.of(series, run.end)[run.id].badness, badness

    def withdraw(self, question: Question) -> None:
        """The verdicts stay in the store, but no longer count."""
        scores = [
            (run, Score(each.name, None, run.end, each.agent, judge=each.judge))
            for run in self._runs.scored(question.name, 0)
            for each in run.scores
            if each.name == question.name and each.judge
        ]
        self._runs.save(self._state, scores)
        self._known[question] = defaultdict(dict)

    def _ask(
        self, series: Series, subjects: list[Subject], *, afresh: bool, keep: bool
    ) -> Iterator[tuple[Run, Score | None]]:
        """One result for each subject, unless the budget stops it first."""
        question, budget = series.question, self._state.budget

        def ask(subject: Subject) -> Choice | None:
            try:
                return question.ask(subject, afresh=afresh)
            except Exception as error:
                return Choice(None, described(error))

        while subjects and (room := budget.room(self._clock(), question.calls_each)):
            part, subjects = subjects[:room], subjects[room:]
            budget.calls += len(part)  # If the process dies now, these have been counted.
            self._runs.save(self._state)
            choices = list(self._pool.map(ask, part))
            budget.calls -= len(part)
            found = [
                (each.run, self._scored(series, each.run, choice)) for each, choice in zip(part, choices, strict=True)
            ]
            scores = [(run, score) for run, score in found if score and keep]
            for run, score in scores:
                self._known[question][series[1:]][run.id] = Verdict(
                    run.end, question.badness(score) or 0, run.conversation
                )
            self._runs.save(self._state, scores)
            yield from found

    def _scored(self, series: Series, run: Run, choice: Choice | None) -> Score | None:
        question, state = series.question, self._state
        if choice:
            state.budget.settle(choice, question.model.model, self._clock())
        if not (choice and choice.answer):
            self._tries[series, run.id] += 1 if choice else _TRIES
            return None
        if choice.served_by and choice.served_by not in (names := state.served_by.setdefault(question.name, [])):
            if names:
                state.to_recheck.setdefault(question.name, run.end)
            names[:] = [*names, choice.served_by][-20:]
        value, label = question.score(choice.answer)
        return Score(
            question.name, value, run.end, series.agent or None, label, shorten(choice.reason, 600), judge=question.id
        )
