"""A suite's checks on a store's runs. The verdicts go back in as scores, which Monitor watches like any other."""

from collections.abc import Callable, Iterator
from typing import Final, Self

from whobroke.evals.budget import SpendingLimit
from whobroke.evals.results import Trial
from whobroke.evals.runner import sampled
from whobroke.evals.sessions import Session
from whobroke.ingest.assemble import assemble
from whobroke.ingest.filters import satisfies
from whobroke.ingest.formats.logs import evaluation
from whobroke.ingest.formats.source import Source
from whobroke.live.intake import Intake
from whobroke.model.clock import DAY
from whobroke.model.live_settings import LiveEval
from whobroke.model.run import Run
from whobroke.model.telemetry import Telemetry
from whobroke.store import runs, traces
from whobroke.store.database import Store

PREFIX: Final = "passes_"
_AT_A_TIME: Final = 200
_MOST_BEHIND: Final = 5000


class Scorebook:
    def __init__(self, store: Store, session: Session, clock: Callable[[], int]) -> None:
        self._intake, self._clock = Intake(store, session.settings.privacy, session.settings.file), clock
        parts = session.suite.parts
        self._names = {(PREFIX + name, part.agent or None) for part in parts for name in part.names}
        self._waiting: list[Telemetry] = []
        self.saved = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._save()

    def lacks(self, run: Run) -> bool:
        return self._names.isdisjoint((score.name, score.agent) for score in run.scores)

    def add(self, run: Run, trial: Trial) -> None:
        """What was not scored gives no score. A score has its run's time, so that scoring twice changes nothing."""
        for agent, work in [(None, trial), *((step.agent, step) for step in trial.first_steps())]:
            self._waiting += [
                evaluation(run.id, "", PREFIX + verdict.check, float(verdict.passed), run.end, agent=agent)
                for verdict in work.verdicts
                if verdict.passed is not None
            ]
        if trial.judge_usd or len(self._waiting) >= _AT_A_TIME:
            self._save()

    def _save(self) -> None:
        if self._waiting:
            self.saved += self._intake.take(self._waiting, Source("scores"), self._clock()).remarks
            self._waiting = []


def score_latest(
    store: Store, name: str, live: LiveEval, session: Session, clock: Callable[[], int]
) -> list[Trial] | None:
    """A sample of the runs measured since the last call, or None if there are none. Far behind, it skips ahead."""
    place, day = f"scored:{name}", clock() // DAY
    found = runs.measured_after(store, store.fact(place) or 0, _MOST_BEHIND, _AT_A_TIME)
    if not found:
        return None
    spent = store.fact(f"spent:{name}") if store.fact(f"spent_on:{name}") == day else 0
    limit, conditions = (
        SpendingLimit(live.max_usd_per_day, spent or 0),
        [(label, str(value)) for label, value in live.where.items()],
    )

    def chosen() -> Iterator[Run]:
        wanted = traces.named(store, [brief.id for _, brief in found if brief.whole and sampled(brief.id, live.share)])
        for groups in traces.groups(store, wanted):
            for group in groups:
                run = assemble(group.items, session.settings)
                if run and run.status != "paused" and run.environment != "eval" and satisfies(run, conditions):
                    yield run

    def keep(run: Run, trial: Trial) -> None:
        if trial.judge_usd:
            with store.writing():
                store.note(f"spent:{name}", limit.spent)
                store.note(f"spent_on:{name}", day)
        book.add(run, trial)

    with Scorebook(store, session, clock) as book:
        results = session.score(filter(book.lacks, chosen()), limit, keep)
    with store.writing():
        store.note(place, found[-1][0])
    return results.of()
