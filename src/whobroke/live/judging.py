"""Runs the judges on a store. Each has a budget of its own: `[judge]`, `[second_opinion]`, and each suite's."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout, suppress
from typing import Final

import msgspec
from filelock import FileLock, Timeout

from whobroke.evals.loading import load_suite, split
from whobroke.evals.recorded import refuse_digests
from whobroke.evals.results import Trial
from whobroke.evals.sessions import Session
from whobroke.ingest.files import Progress
from whobroke.ingest.formats.logs import score_remark
from whobroke.ingest.formats.source import Source
from whobroke.judging.questions import OwnQuestion, Question, SuiteQuestion, model_of
from whobroke.judging.sampler import Sampler
from whobroke.judging.second_opinion import SecondOpinion
from whobroke.judging.state import JudgeState
from whobroke.live.intake import Intake
from whobroke.live.measuring import Measurer
from whobroke.live.scoring import check_latest
from whobroke.live.selection import StoredSelection
from whobroke.live.tracker import Tracker
from whobroke.measure.facets import term
from whobroke.measure.record import LOTS
from whobroke.model.change import JudgedShift
from whobroke.model.clock import DAY, LATEST, from_datetime, parse_time
from whobroke.model.errors import InputError
from whobroke.model.packing import pack
from whobroke.model.problem import Problem
from whobroke.model.run import Run, Score
from whobroke.model.settings import Settings
from whobroke.model.text import short_id
from whobroke.store import problems, runs, samples
from whobroke.store.database import Store

KINDS: Final = ("broken_suite", "judge_stopped", "judge_changed")
_SUITE: Final = "evals."
_PAGE: Final = 500


def judges_in(settings: Settings) -> dict[str, str]:
    """What to call each, by the name of its table in the settings."""
    found = {"judge": "The judge"} if any(own.in_full.question for own in settings.signals.values()) else {}
    found |= {"second_opinion": "The reference model"} if settings.second_opinion else {}
    return found | {f"{_SUITE}{name}": f"The suite {name}" for name in settings.evals}


def refuse_unusable(settings: Settings) -> None:
    """Raises what can be told to be wrong without loading a suite or a model's client."""
    if judges_in(settings):
        refuse_digests(settings)
    for live in settings.evals.values():
        if not (suite := split(live.suite)[0]).is_file():
            raise InputError(suite, "there is no such file", "Correct `suite` under [evals].")


def state_of(store: Store, name: str) -> JudgeState:
    return msgspec.msgpack.decode(store.fact(f"judge:{name}") or pack({}), type=JudgeState)


def note_broken(store: Store, name: str, why: str | None) -> None:
    with store.writing():
        store.note(f"judge:{name}", pack(msgspec.structs.replace(state_of(store, name), broken=why)))


def lock_of(store: Store, name: str) -> FileLock:
    """Whoever holds it keeps that judge's state, and so its cap."""
    return FileLock(f"{store.path.resolve()}-judge-{short_id(name)}", mode=0o600)


def troubles(store: Store, settings: Settings, now: int) -> Iterator[Problem]:
    """Judges that have stopped or changed. None of this wakes anyone, but every route hears of it."""
    for name, title in judges_in(settings).items():
        state = state_of(store, name)
        if state.broken and name.startswith(_SUITE):
            key = f"suite {name.removeprefix(_SUITE)}"
            yield Problem(kind="broken_suite", key=key, title=f"{title} gives no scores", evidence=[state.broken])
        elif why := state.broken or state.budget.trouble(now):
            title = f"{title}'s judge" if name.startswith(_SUITE) else title
            evidence = [why, f"Its settings are under [{name}]. What it judges is not monitored meanwhile."]
            yield Problem(kind="judge_stopped", key=name, title=f"{title} has stopped", evidence=evidence)
        for change in (each for each in state.changes if now - each.time < 3 * DAY):
            yield Problem(
                kind="judge_changed",
                key=f"{change.question} {change.time}",
                title=f"The judge of `{change.question}` has changed its standard",
                evidence=[change.text, "Its earlier verdicts no longer count, and a new baseline is being learnt."],
            )


def judge_now(tracker: Tracker, settings: Settings, progress: Progress) -> None:
    """One round of every judge that no service is running already. Its verdicts are measured when this returns."""
    store, names = tracker.store, list(judges_in(settings))
    for done, name in enumerate(names):
        progress("Asking the judges", done, len(names))
        with suppress(Timeout), lock_of(store, name).acquire(0), redirect_stdout(sys.stderr):
            judge = Judging(store, settings, name, time.time_ns)
            while judge.check_latest() is not None:
                pass
            judge.round()
            judge.measure()
    seen = list(troubles(store, settings, time.time_ns()))
    with store.writing():
        tracker.reconcile(KINDS, seen, time.time_ns())


class Judging:
    """One judge. Hold its `lock_of` for as long as it is used."""

    def __init__(self, store: Store, settings: Settings, name: str, clock: Callable[[], int]) -> None:
        self._store, self._settings, self._name, self._clock = store, settings, name, clock
        self._intake, self._selection = (
            Intake(store, settings.privacy, settings.file),
            StoredSelection((), settings, store=store),
        )
        self._session: Session | None = None
        questions: list[Question]
        if live := settings.evals.get(name.removeprefix(_SUITE)) if name.startswith(_SUITE) else None:
            self._session = session = Session(load_suite(live.suite), settings)
            questions = [
                SuiteQuestion(judge, part.agent, session.grader, live) for part, judge in session.suite.all_judges()
            ]
            caps = live.max_calls_per_day, live.max_usd_per_day
        else:
            chosen = settings.judge if name == "judge" else settings.second_opinion
            assert chosen
            (model := model_of(chosen)).connect()
            own = [
                OwnQuestion(key, each, model, settings)
                for key, each in settings.signals.items()
                if each.in_full.question
            ]
            questions = [*own] if name == "judge" else [SecondOpinion(model, settings.prices)]
            caps = chosen.max_calls_per_day, chosen.max_usd_per_day
        self._state = state = state_of(store, name)
        state.budget.max_calls, state.budget.max_usd = caps
        if any(
            each.model.has_price(settings.prices) for each in questions if each.model.model == state.budget.unpriced
        ):
            state.budget.unpriced = ""
        state.broken, state.budget.paused_until = None, 0
        self._sampler, self._asks = Sampler(questions, self, state, clock), bool(questions)
        self.save(state)

    def check_latest(self) -> list[Trial] | None:
        """A suite's checks in code, on the runs that are new. None if there are none."""
        name = self._name.removeprefix(_SUITE)
        if self._session is None:
            return None
        return check_latest(self._store, name, self._settings.evals[name], self._session, self._clock)

    def round(self) -> None:
        if self._asks and (report := problems.last_verdict(self._store)) and not runs.rebuilding(self._store):
            self._learnt_until = {
                each.name: parse_time(each.baseline.end) for each in report.workflows if each.baseline
            }
            self._sampler.round(report)
            if self._state.rewrote_history:
                self.measure()
                with self._store.writing():
                    runs.note_rewritten(self._store)
                self._state.rewrote_history = False
                self.save(self._state)

    def times(self, workflow: str, agent: str, low: int, high: int) -> Sequence[int]:
        return samples.times(self._store, workflow, agent, low, high)

    def draw(self, workflow: str, agent: str, low: int, high: int, most: int, lots: int = LOTS) -> list[str]:
        return samples.draw(self._store, workflow, agent, low, high, most, lots)

    def load(self, ids: Sequence[str]) -> list[tuple[Run, Sequence[Run]]]:
        earlier = self._selection.earlier_turns(found := self._selection.named(ids))
        return [(run, earlier.get(run.id, ())) for run in found]

    def scored(self, name: str, since: int, *, by_people: bool = False) -> Iterator[Run]:
        place, terms = (LATEST, ""), [[term("labelled" if by_people else "score", name)]]
        while page := runs.page(self._store, place, max(0, since), _PAGE, terms=terms):
            yield from (record.run for _, record in page)
            place = page[-1][0]

    def save(
        self, state: JudgeState, scores: Sequence[tuple[Run, Score]] = (), shifts: Sequence[JudgedShift] = ()
    ) -> None:
        if scores:
            now = self._clock()
            self._intake.take([score_remark(run.id, "", score, now) for run, score in scores], Source("judge"), now)
        if shifts:
            self.measure()
            self._intake.decide(shifts)
            # A baseline that was learnt while the comparison went on has taken the worse runs for normal.
            state.rewrote_history |= any(from_datetime(s.since) < self._learnt_until.get(s.workflow, 0) for s in shifts)
        with self._store.writing():
            self._store.note(f"judge:{self._name}", pack(state))

    def measure(self) -> None:
        """The monitor must find the verdicts in their runs before it is told to look at them."""
        if (measurer := Measurer(self._store, self._settings)).fits:
            measurer.finish(self._clock())
