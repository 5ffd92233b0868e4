"""Applies a suite's checks to a store's runs.

The verdicts go back in as scores, which the monitor watches like any other.
"""

from collections.abc import Callable, Iterator
from typing import Final, Self

from whobroke.evals.calling import wait_for
from whobroke.evals.results import Trial, Verdict
from whobroke.evals.sessions import Session
from whobroke.ingest.filters import satisfies
from whobroke.ingest.formats.logs import score_remark
from whobroke.ingest.formats.source import Source
from whobroke.live.intake import Intake
from whobroke.live.selection import StoredSelection
from whobroke.measure.record import LOTS, lot_of
from whobroke.model.live_settings import LiveEval
from whobroke.model.own_signals import SUITE_PREFIX
from whobroke.model.run import Run, Score
from whobroke.model.telemetry import Telemetry
from whobroke.store import runs
from whobroke.store.database import Store

_AT_A_TIME: Final = 200
_MOST_BEHIND: Final = 5000


class Scorebook:
    """Adds to a store those of a trial's verdicts that its run lacks."""

    def __init__(self, store: Store, session: Session, clock: Callable[[], int]) -> None:
        self._intake, self._clock = Intake(store, session.settings.privacy, session.settings.file), clock
        self._waiting: list[Telemetry] = []
        self.saved = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._save()

    def recall(self, run: Run, trial: Trial) -> None:
        """Fills in the verdicts that judges gave earlier, so that they are not paid for again."""
        kept = {(each.name, each.agent): each for each in run.scores if not each.by and each.value is not None}
        for agent, verdict in _verdicts(trial):
            score = kept.get((SUITE_PREFIX + verdict.check, agent))
            if score and verdict.material and score.judge in (None, verdict.material.judge):
                verdict.passed, verdict.reason = bool(score.value), score.comment or "it was judged earlier"

    def add(self, run: Run, trial: Trial) -> None:
        """What was not scored gives no score. A score has its run's time, so that scoring twice changes nothing."""
        kept = {(each.name, each.agent): each.judge for each in run.scores if not each.by}
        for agent, verdict in _verdicts(trial):
            name, judge = SUITE_PREFIX + verdict.check, verdict.material.judge if verdict.material else None
            if verdict.passed is not None and kept.get((name, agent), "") not in (None, judge):
                score = Score(name, float(verdict.passed), run.end, agent, None, judge and verdict.reason, judge=judge)
                self._waiting.append(score_remark(run.id, "", score, self._clock()))
        if trial.judge_calls or len(self._waiting) >= _AT_A_TIME:
            self._save()

    def _save(self) -> None:
        if self._waiting:
            self.saved += self._intake.take(self._waiting, Source("scores"), self._clock()).remarks
            self._waiting = []


def _verdicts(trial: Trial) -> Iterator[tuple[str | None, Verdict]]:
    for agent, work in [(None, trial), *((step.agent, step) for step in trial.first_steps())]:
        yield from ((agent, verdict) for verdict in work.verdicts)


def check_latest(
    store: Store, name: str, live: LiveEval, session: Session, clock: Callable[[], int]
) -> list[Trial] | None:
    """Applies the checks in code to a sample of the runs measured since the last call. None if there are no such runs.

    Far behind, it skips ahead. The suite's judges are left to `judging`.
    """
    found = runs.measured_after(store, store.fact(place := f"scored:{name}") or 0, _MOST_BEHIND, _AT_A_TIME)
    if not found:
        return None
    ids = [brief.id for _, brief in found if brief.whole and lot_of(brief.id) < live.share * LOTS]
    conditions, trials = [(label, str(value)) for label, value in live.where.items()], []

    async def check(book: Scorebook) -> None:
        for run in StoredSelection((), session.settings, store=store, only=ids).source():
            if run.status != "paused" and run.environment != "eval" and satisfies(run, conditions):
                trials.append(trial := await session.grader.recorded(run))
                book.add(run, trial)

    with Scorebook(store, session, clock) as book:
        wait_for(check(book))
    with store.writing():
        store.note(place, found[-1][0])
    return trials
