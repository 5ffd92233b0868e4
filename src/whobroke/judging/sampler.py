"""Decides which runs a judge is asked about.

A small random sample is always judged. The rest of the budget goes to comparisons, which judge runs from before and
after a moment of doubt alike. Which runs are judged depends only on their time and on chance, never on how they went.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Final

from whobroke.judging import statistics
from whobroke.judging.doubts import Doubt, doubts_in
from whobroke.judging.questions import Question
from whobroke.judging.state import Agreement, Comparison, JudgeChange, JudgedRate, JudgeState
from whobroke.judging.verdicts import REMEMBERED, Runs, Series, Verdicts
from whobroke.judging.wording import Wording
from whobroke.measure.record import LOTS, lot_of
from whobroke.model.change import JudgedShift
from whobroke.model.clock import DAY, HOUR, parse_time, to_datetime
from whobroke.model.verdict import Report, WorkflowReport

_LOOKS: Final = {25: -1.0, 50: -0.4, 100: 0.3, 200: 1.0, 400: 1.9}
"""How many runs each side of a comparison has at each look, and the z below which it then stops with "no harm"."""
_EARLY: Final = 0.3
"""Before its last look, a comparison must pass its bar by this much."""
_LEAST_HARM: Final = 0.05
_FEWEST: Final = 20
_WIDTHS: Final = [hours * HOUR for hours in (6, 24, 48, 96, 168, 336)]
_LONGEST_WAIT: Final = 10 * DAY
_SAME_DOUBT: Final = 6 * HOUR
_HINT: Final = 2.1
_RECHECKED: Final = 80
_FOR_A_FIX: Final = 200
"""Verdicts a day, while a fix is watched."""
_MOST_AGENTS: Final = 50


class Sampler:
    def __init__(self, questions: Sequence[Question], runs: Runs, state: JudgeState, clock: Callable[[], int]) -> None:
        self._questions, self._runs, self._state, self._clock = questions, runs, state, clock
        self._verdicts, self._wording = Verdicts(runs, state, clock), Wording(runs)
        self._shares: dict[Series, float] = {}
        ids = {each.name: each.id for each in questions}
        state.comparisons = [c for c in state.comparisons if state.ids.get(c.question) == ids.get(c.question)]
        state.ids = ids

    def round(self, report: Report) -> None:
        """`report` is the monitor's latest. The time of its last run is taken as the present."""
        workflows = {each.name: each for each in report.workflows if not each.name.endswith(" (eval)")}
        nows = {name: parse_time(each.end) + 10**9 for name, each in workflows.items()}
        everything = [
            Series(question, name, agent)
            for name, workflow in workflows.items()
            for question in self._questions
            for agent in question.subjects([each.agent for each in workflow.agents[:_MOST_AGENTS]])
        ]
        affordable = self._state.budget.max_calls / 2 / max(1, len(everything))
        for series in everything:
            times = self._runs.times(*series[1:], nows[series.workflow] - 7 * DAY, nows[series.workflow])
            days = max(1.0, (nows[series.workflow] - times[0]) / DAY) if len(times) else 1
            self._shares[series] = series.question.share(max(1.0, len(times) / days), affordable)
            self._sample(series, max(self._clock(), nows[series.workflow]), 1)
        for question in self._questions:
            self._recheck(question, [each for each in everything if each.question is question])
        for series in everything:
            now, workflow = nows[series.workflow], workflows[series.workflow]
            for doubt in chain(doubts_in(report, workflow, series, now), self._own_doubts(series, now)):
                self._open(series, doubt)
            self._watch_fixes(series, report, now)
        by_name = {(each.question.name, *each[1:]): each for each in everything}
        for each in self._state.comparisons:  # It grows meanwhile.
            if each.state == "open" and (found := by_name.get((each.question, each.workflow, each.agent))):
                self._advance(each, found, nows[each.workflow])
                if each.state != "open":
                    self._follow_up(each, found, workflows[each.workflow], everything)
        for series in (each for each in everything if each.question.history_days > 1):
            self._sample(series, nows[series.workflow], series.question.history_days)
        oldest = min(nows.values(), default=0) - REMEMBERED
        self._verdicts.forget(oldest)
        self._state.comparisons = [each for each in self._state.comparisons if each.since > oldest][-500:]
        self._sum_up(everything, nows)
        self._runs.save(self._state, shifts=list(self._shifts(by_name)))

    def _lots(self, series: Series) -> int:
        return round(min(1.0, self._shares.get(series, 0)) * LOTS)

    def _sample(self, series: Series, now: int, days: int) -> None:
        if lots := self._lots(series):
            ids, known = (
                self._runs.draw(*series[1:], now - days * DAY, now, 100_000, lots),
                self._verdicts.of(series, now),
            )
            count = len(known)
            self._verdicts.judge(series, ids, len(ids), now)
            self._state.rewrote_history |= days > 1 and len(known) - count >= max(_FEWEST, len(ids) / 3)

    def _own_doubts(self, series: Series, now: int) -> Iterator[Doubt]:
        """Those that the monitor's report does not hold: new wording, and a rise in the random sample."""
        earlier = self._of(series)
        if not (lots := self._lots(series)):
            if changed := self._wording.changed_at(*series[1:], max([0, *(each.since for each in earlier)]), now):
                yield Doubt("change", "Its wording changed.", changed)
            return
        if lots > LOTS / 2 or any(
            each.state == "open" or each.until > now - DAY or (each.state == "worse" and each.until > now - 14 * DAY)
            for each in earlier
        ):
            return
        start = max([now - REMEMBERED, *(each.since for each in earlier if each.state == "worse")])
        sample = [each for name, each in self._verdicts.between(series, start, now).items() if lot_of(name) < lots]
        rises = {}
        for since in (now - days * DAY for days in (1, 2, 3, 5, 8)):
            before, after = (
                [each for each in sample if each.end <= since],
                [each for each in sample if each.end > since],
            )
            if len(before) >= 2 * _FEWEST and all(each.until < (since + now) / 2 for each in earlier):
                rises[since] = statistics.rise(before, after)
        if rises and rises[since := max(rises, key=rises.__getitem__)] >= _HINT:
            yield Doubt("sample", "The random sample looked worse.", since)
        elif rises and rises[since := min(rises, key=rises.__getitem__)] <= -3.5:
            self._state.to_recheck.setdefault(series.question.name, since - DAY)

    def _of(self, series: Series) -> list[Comparison]:
        return [
            c
            for c in self._state.comparisons
            if (c.question, c.workflow, c.agent) == (series.question.name, *series[1:])
        ]

    def _open(self, series: Series, doubt: Doubt) -> None:
        """An incident's onset moves as more is known, so its suspects are compared only once."""
        near = DAY if doubt.cause == "incident" else _SAME_DOUBT
        if doubt.cause == "sample" or all(abs(each.since - doubt.since) > near for each in self._of(series)):
            name, workflow, agent = series.question.name, *series[1:]
            self._state.comparisons.append(Comparison(question=name, workflow=workflow, agent=agent, **doubt._asdict()))

    def _advance(self, each: Comparison, series: Series, now: int) -> None:
        """Takes the looks for which there are runs. The earlier period never reaches back past a known worsening."""
        question, looks = (
            series.question,
            [*(size for size in _LOOKS if size < series.question.most), series.question.most],
        )
        floor = max([0, *(c.since for c in self._of(series) if c.state == "worse" and c.since < each.since)])
        end = min(now, each.since + _LONGEST_WAIT)
        earlier = self._runs.times(*series[1:], max(floor, each.since - _WIDTHS[-1]), each.since)
        later = self._runs.times(*series[1:], each.since, end)
        widths = (w for w in _WIDTHS[2:] if sum(time > each.since - w for time in earlier) >= 2 * question.most)
        each.start = max(floor, each.since - next(widths, _WIDTHS[-1]))
        while each.state == "open":
            size, waited = looks[each.looks], end < now
            if len(earlier) < _FEWEST or (waited and len(later) < _FEWEST):
                each.state, each.until = "too few runs", end
                return
            if len(later) < size and not waited:
                return
            enough = (w for w in _WIDTHS if len(later) >= size and later[size - 1] <= each.since + w)
            each.until = (
                end if each.cause == "sample" else max(each.until, min(end, each.since + next(enough, _LONGEST_WAIT)))
            )
            sides = [
                self._fill(each, series, *period, size)
                for period in ((each.start, each.since), (each.since, each.until))
            ]
            if sides[0] is None or sides[1] is None:
                return
            each.before, each.after, each.z = (
                statistics.mean_of(sides[0]),
                statistics.mean_of(sides[1]),
                statistics.rise(sides[0], sides[1]),
            )
            each.looks, last = each.looks + 1, size == looks[-1] or len(later) < size
            if not (each.before and each.after) or min(each.before.n, each.after.n) < _FEWEST:
                each.state = "too few runs" if last else "open"
            elif each.z >= question.bar + _EARLY * (not last) and each.after.value - each.before.value >= _LEAST_HARM:
                each.state = "worse"
            elif last or each.z < _LOOKS[size] * question.futility - (1 - question.futility):
                each.state = "no harm"

    def _fill(
        self, each: Comparison, series: Series, low: int, high: int, size: int
    ) -> list[statistics.Verdict] | None:
        """One side's verdicts, or None if the budget ran out. Those that raised the doubt may not also confirm it."""
        lots = self._lots(series) * (each.cause == "sample")

        def counted() -> list[statistics.Verdict]:
            return [found for name, found in self._verdicts.between(series, low, high).items() if lot_of(name) >= lots]

        drawn = self._runs.draw(*series[1:], low, high, 5 * size + len(self._verdicts.between(series, low, high)))
        ids = [name for name in drawn if lot_of(name) >= lots]
        return counted() if self._verdicts.judge(series, ids, size - len(counted()), high, afresh=True) else None

    def _follow_up(
        self, each: Comparison, series: Series, workflow: WorkflowReport, everything: Sequence[Series]
    ) -> None:
        """An agent may do worse because of what it is handed, so those before it are judged on the same runs."""
        if each.state == "worse" and each.agent and series.question.follows_input:
            senders = {edge.sender for edge in workflow.edges if edge.receiver == each.agent}
            for other in everything:
                if other.question.name == each.question and other.workflow == each.workflow and other.agent in senders:
                    self._open(
                        other, Doubt("upstream", f"The work of {each.agent}, which it feeds, got worse.", each.since)
                    )
        elif each.cause == "sample" and each.before:
            # If earlier runs are now judged worse than they were at the time, it may be the judge that changed.
            verdicts = self._verdicts.between(series, each.start, each.since).items()
            then, lately = (
                [v for name, v in verdicts if (lot_of(name) < self._lots(series)) == old] for old in (True, False)
            )
            if statistics.rise(then, lately) > 2:
                self._state.to_recheck.setdefault(each.question, each.since - DAY)

    def _shifts(self, by_name: dict[tuple[str, str, str], Series]) -> Iterator[JudgedShift]:
        """What is worse, for the monitor. It waits for the agents upstream, so that the right one is blamed."""
        waiting = {
            each.workflow for each in self._state.comparisons if each.state == "open" and each.cause == "upstream"
        }
        for each in self._state.comparisons:
            series = by_name.get((each.question, each.workflow, each.agent))
            if series and each.state == "worse" and not each.reported and each.workflow not in waiting:
                each.reported = True
                start, since, until = map(to_datetime, (each.start, each.since, each.until))
                yield JudgedShift(
                    each.workflow, series.question.metric(each.agent), start, since, until, round(each.z, 2)
                )

    def _watch_fixes(self, series: Series, report: Report, now: int) -> None:
        """A fix is proven on the metrics that breached, so a judged one gets as many verdicts as that may take."""
        name = series.question.metric(series.agent).name
        for incident in (each for each in report.incidents if each.workflow == series.workflow and each.is_open):
            for fix in (
                incident.fixes if any(each.metric == name and each.breached for each in incident.evidence) else ()
            ):
                if fix.state == "watching" and (since := parse_time(fix.at)) < now:
                    size = round(min(now - since, 14 * DAY) / DAY * _FOR_A_FIX) + 2 * _FEWEST
                    ids, count = (
                        self._runs.draw(*series[1:], since, now, 2 * size),
                        len(self._verdicts.between(series, since, now)),
                    )
                    self._verdicts.judge(series, ids, size - count, now, afresh=True)

    def _recheck(self, question: Question, its: Sequence[Series]) -> None:
        """Asks again about runs that were judged some time ago. If the answers lean one way, the judge has changed."""
        state, clock = self._state, self._clock()
        if (
            not (before := state.to_recheck.get(question.name))
            or clock - state.rechecked.get(question.name, -DAY) < DAY
        ):
            return
        pairs: list[tuple[float, float]] = []
        for series in its:
            known = self._verdicts.between(series, before - 14 * DAY, before)
            ids = sorted(known, key=lot_of)[: -(-_RECHECKED // len(its))]
            pairs += self._verdicts.ask_again(series, ids)
        if not (pairs or state.budget.room(clock, question.calls_each)):
            return
        del state.to_recheck[question.name]
        state.rechecked[question.name] = clock
        moves = [new - old for old, new in pairs]
        if abs(sum(moves)) > 2.8 * sum(move**2 for move in moves) ** 0.5:
            old, new = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
            text = (
                f"Asked again about {len(pairs)} earlier runs, it finds {new:.0%} of them bad. It had found {old:.0%}."
            )
            state.changes = [*state.changes, JudgeChange(question.name, clock, text)][-20:]
            state.comparisons = [each for each in state.comparisons if each.question != question.name]
            self._verdicts.withdraw(question)
            state.rewrote_history = True

    def _sum_up(self, everything: Sequence[Series], nows: dict[str, int]) -> None:
        state = self._state
        state.rates, state.agreement = [], {}
        for question in self._questions:
            rates = []
            for series in (each for each in everything if each.question is question):
                week = nows[series.workflow] - 7 * DAY, nows[series.workflow]
                verdicts = list(self._verdicts.between(series, *week).values())
                if self._lots(series) and (
                    mean := statistics.weighted_mean(verdicts, self._runs.times(*series[1:], *week))
                ):
                    rates.append(JudgedRate(question.name, *series[1:], mean))
            state.rates += rates
            if rates and (pairs := list(self._labelled(question))):
                usual = sum(each.judged.value * each.judged.n for each in rates) / sum(each.judged.n for each in rates)
                counts = statistics.confusion(pairs, usual)
                for each in rates:
                    each.corrected = statistics.corrected(each.judged, counts)
                agreed = sum((judge > 0.5) == (person > 0.5) for judge, person in pairs)
                state.agreement[question.name] = Agreement(len(pairs), agreed, rates[0].corrected is not None)

    def _labelled(self, question: Question) -> Iterator[tuple[float, float]]:
        """Pairs of the judge's badness and a person's, for the same work."""
        for run in self._runs.scored(question.name, 0, by_people=True):
            given = [(each, question.badness(each)) for each in run.scores if each.name == question.name]
            judged = {each.agent: badness for each, badness in given if each.judge == question.id}
            for each, badness in given:
                if each.by and badness is not None and (verdict := judged.get(each.agent)) is not None:
                    yield verdict, badness
