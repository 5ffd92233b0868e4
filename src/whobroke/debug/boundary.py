"""Counts what an agent was handed in the runs in which it failed, and in the others."""

from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np
from msgspec import Struct

from whobroke.measure.table import Mask, Table
from whobroke.model.settings import Settings
from whobroke.model.verdict import Estimate
from whobroke.monitor.covariates import INPUT_SIZE
from whobroke.signals.metric import Metric, metric_for
from whobroke.signals.score_names import better_low
from whobroke.stats.intervals import wilson

_FEW: Final = 10
CLEAR: Final = 4.0
"""The z of a difference between two shares that is not put down to chance, of which there are many here."""


class TwoShares(Struct):
    """One share in two groups of runs. Either is None if it has no runs."""

    one: Estimate | None
    other: Estimate | None

    @property
    def z(self) -> float:
        """Positive if the other is higher."""
        if not (self.one and self.other):
            return 0.0
        n, m = self.one.n, self.other.n
        pooled = (self.one.value * n + self.other.value * m + 1) / (n + m + 2)
        return float((self.other.value - self.one.value) / (pooled * (1 - pooled) * (1 / n + 1 / m)) ** 0.5)


class Field(Struct):
    sender: str
    what: str
    path: str | None
    """None for a sign of a good payload that is no field, such as the sender's score."""
    succeeding: Estimate | None
    failing: Estimate | None
    before: Estimate | None
    since: Estimate | None
    fails_with: Estimate | None
    fails_without: Estimate | None

    @property
    def matters(self) -> float:
        return TwoShares(self.fails_with, self.fails_without).z

    @property
    def fell(self) -> float:
        return TwoShares(self.since, self.before).z


class FailureRate(Struct):
    """How often some runs fail."""

    name: str
    before: Estimate | None
    since: Estimate | None

    @property
    def rose(self) -> float:
        return TwoShares(self.before, self.since).z


def share(marks: Mask, among: Mask) -> Estimate | None:
    n = int(among.sum())
    return Estimate(value := float(marks[among].mean()), n, wilson(value, n)) if n else None


class Boundary:
    def __init__(self, table: Table, settings: Settings, agent: str, before: Mask, since: Mask) -> None:
        self._table, self._settings, self.agent, self._before, self._since = table, settings, agent, before, since
        self.symptom = self.symptom_of(agent)
        self._known, self._fails = self._outcomes(agent, self.symptom)

    def _marks(self, metric: Metric) -> tuple[Mask, Mask]:
        """The runs that have the metric, and those in which it is in the upper half of its scale."""
        column, runs = self._table.column(metric), len(self._table.ids)
        low, high = min(column.values.min(), 0.0), max(column.values.max(), 1.0)
        low = column.values.min() if high > 1 else low
        known, upper = np.zeros(runs, np.bool_), np.zeros(runs, np.bool_)
        known[column.rows], upper[column.rows] = True, column.values > (low + high) / 2
        if metric.role == "carried":
            upper[column.rows] = column.values >= np.median(column.values[: max(_FEW, len(column.rows) // 4)])
        return known, upper

    def _outcomes(self, agent: str, metric: Metric) -> tuple[Mask, Mask]:
        known, upper = self._marks(metric)
        known &= self._marks(metric_for("presence", "agent", agent))[0]
        good_high = not better_low(metric.detail, self._settings) if metric.is_score else metric.spec.worse == "lower"
        return known, known & (upper != good_high)

    def symptom_of(self, agent: str) -> Metric:
        """The kind of failure that has risen most, or else the commonest. Its own go before the whole run's."""

        def weight(metric: Metric) -> tuple[float, float]:
            known, fails = self._outcomes(agent, metric)
            rose = TwoShares(share(fails, known & self._before), share(fails, known & self._since)).z
            own = 1 if metric.agent else 0.1
            return own * rose * (rose > CLEAR), own * float(fails.sum()) / max(known.sum(), 1)

        columns = self._table.columns
        own = [
            m
            for m in columns
            if m.spec.marks_failure and not m.later and m.owner_kind == "agent" and m.owner == m.agent == agent
        ]
        unscored = not any(metric.is_score for metric in own)
        return max([*own, *(m for m in columns if unscored and m.is_score and not m.component)], key=weight)

    def failures(self, agent: str) -> FailureRate:
        known, fails = self._outcomes(agent, self.symptom_of(agent))
        return FailureRate(agent, share(fails, known & self._before), share(fails, known & self._since))

    def senders(self, agent: str) -> list[str]:
        """Those that hand to it, and its delegates, whose results it works from."""
        handing = [m for m in self._table.columns if m.is_route]
        found = [m.owner for m in handing if m.detail == agent]
        return list(dict.fromkeys(found + [m.detail for m in handing if m.owner == agent and m.spec.stage == 0]))

    def receivers(self, sender: str) -> list[str]:
        handing = (m for m in self._table.columns if m.is_route and m.owner == sender)
        return list(dict.fromkeys(metric.detail for metric in handing))

    def _signs(self, senders: Sequence[str]) -> Iterator[tuple[Metric, Mask, Mask]]:
        """What the agent received, and else what the sender gave; with the runs in which each was as it should be."""
        seen = set()
        for metric in sorted(self._table.columns, key=lambda each: each.agent != self.agent):
            ours = (
                metric.owner_kind == "agent" and metric.owner in senders and metric.agent in (self.agent, metric.owner)
            )
            if (
                ours
                and (metric.role in ("field_present", "carried") or metric.is_score)
                and not metric.later
                and metric._replace(agent="") not in seen
            ):
                seen.add(metric._replace(agent=""))
                known, upper = self._marks(metric)
                yield (
                    metric,
                    known,
                    known & (upper != (metric.is_score and better_low(metric.detail, self._settings))),
                )

    def fields(self, senders: Sequence[str]) -> tuple[list[Field], Mask]:
        """The most telling first, and the runs that lack none of those that matter."""
        found, intact = [], np.ones(len(self._table.ids), np.bool_)
        visited = self._marks(metric_for("presence", "agent", self.agent))[0]
        for metric, known, good in self._signs(senders):
            judged = known & self._known & self._since
            found.append(
                Field(
                    metric.owner,
                    f"{metric.words} is good" if metric.is_score else metric.words,
                    metric.detail if metric.role == "field_present" else None,
                    share(good, judged & ~self._fails),
                    share(good, judged & self._fails),
                    share(good, known & visited & self._before),
                    share(good, known & visited & self._since),
                    share(self._fails, judged & good),
                    share(self._fails, judged & ~good),
                )
            )
            if found[-1].matters > CLEAR:
                intact &= good | ~known
        found.sort(key=lambda field: -max(field.matters, 0) - max(field.fell, 0))
        return found, intact

    def on(self, name: str, among: Mask) -> FailureRate:
        known = self._known & among
        return FailureRate(name, share(self._fails, known & self._before), share(self._fails, known & self._since))

    def difficulty(self, intact: Mask) -> list[FailureRate]:
        """Among runs with a whole payload: the label, or the input's length, that failures follow. Hardest first."""
        splits = [
            [self.on(f"{name} = {value}", intact & (label.codes == code)) for code, value in enumerate(label.values)]
            for name, label in self._table.labels.items()
            if len(label.values) <= 24
        ]
        if (size := self._table.columns.get(INPUT_SIZE)) is not None:
            long, short = np.zeros((2, len(intact)), np.bool_)
            long[size.rows], short[size.rows] = (over := size.values > np.median(size.values)), ~over
            splits.append([self.on("longer inputs", intact & long), self.on("shorter inputs", intact & short)])
        ends = []
        for groups in splits:
            enough = (each for each in groups if each.since and each.since.n >= _FEW)
            if ranked := sorted(enough, key=lambda each: each.since.value if each.since else 0):
                ends.append((TwoShares(ranked[0].since, ranked[-1].since).z, [ranked[-1], ranked[0]]))
        z, groups = max(ends, key=lambda each: each[0], default=(0.0, []))
        return groups if z > CLEAR else []
