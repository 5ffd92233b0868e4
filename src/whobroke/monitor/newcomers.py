"""Watches the metrics that the baseline lacks, until each gets a baseline of its own."""

from collections.abc import Collection
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from whobroke.ingest.contacts import without_contacts
from whobroke.measure.joining import Quota
from whobroke.measure.table import Mask, Table
from whobroke.model.clock import DAY
from whobroke.monitor.baseline import FULL_DAYS, MIN_VALUES, STAGES, Baseline, Norm
from whobroke.monitor.order import with_new_agents
from whobroke.monitor.series import derived_columns
from whobroke.signals.learner import UNLEARNT
from whobroke.signals.metric import Metric
from whobroke.stats.shift import Noise

_ASSUMED_NOISE: Final = Noise(True, 0.0, 1.0, 1.0, 0.04, 0.5)
_BESIDE_SIBLINGS: Final = 0.02, 0.15
"""The lowest level that a new component is held to, and by how much it may be worse than the worst of its kind."""
_ASSUMED_RUNS: Final = 100
"""An assumed level counts as if so many runs had shown it."""


class Learning(Struct, array_like=True):
    """A metric whose baseline is missing or provisional."""

    first: int
    """When it was first seen."""
    values: int = 0
    learnt: int = 0
    """When its provisional baseline was learnt, if it has one."""
    early: float = 0.0
    """The mean of its values in the baseline, which were too few to learn from."""

    def is_due(self, now: int, norm: Norm | None) -> bool:
        """A field that the baseline never had is surely a lasting one only after the whole time."""
        stages = (FULL_DAYS,) if norm and norm.like else STAGES
        return self.values >= MIN_VALUES and any(self.learnt < self.first + days * DAY <= now for days in stages)


def with_newcomers(baseline: Baseline, learning: dict[Metric, Learning], table: Table, among: Mask) -> Baseline:
    """Counts the values of the metrics that are `learning`, and adds those that these runs are the first to show.

    Returns the same baseline, unless some of them can be held to an assumed level.
    """
    norms = {norm.metric: norm for norm in baseline.norms}
    columns = table.columns | derived_columns(table, baseline)
    seen = {metric: column.rows for metric, column in columns.items()}
    quota, assumed = None, []
    if not baseline.runs:  # Until there is a baseline, only failures are known to be bad.
        seen = {metric: rows for metric, rows in seen.items() if metric.is_presence}
    wanted = (m for m in seen if m in learning or m.signal == UNLEARNT or (m not in norms and not m.spec.hidden))
    for metric in wanted:
        if not len(ends := table.end[seen[metric][among[seen[metric]]]]):
            continue
        if metric not in learning:
            quota = quota or Quota({*norms, *learning})
            if not quota.admits(metric) or without_contacts(metric.detail) != metric.detail:
                continue
            early = columns[metric].values[table.end[seen[metric]] <= baseline.end]
            learning[metric] = Learning(int(ends.min()), early=float(early.mean()) if len(early) else 0.0)
        learning[metric].values += len(ends)  # Those of an hour that is read again count twice, which does no harm.
        if metric not in norms and (norm := _assumed(metric, norms.values(), len(baseline.covariates.segments))):
            if norm.worse > 0 and not metric.spec.assumed:  # What the baseline showed is no news.
                norm.mean = [max(norm.mean[0], min(learning[metric].early, 0.99))] * len(norm.mean)
            assumed.append(replace(norm, appeared=int(ends.min())))
            if metric.within and not metric.spec.watched_from:  # The baseline has shown that it did not hold.
                del learning[metric]
    if not assumed:
        return baseline
    return replace(baseline, norms=[*baseline.norms, *assumed], order=with_new_agents(baseline.order, table))


def _assumed(metric: Metric, norms: Collection[Norm], segments: int) -> Norm | None:
    """Calls mostly work, a new agent does about as well as the others, and a new field or route was absent before."""
    spec, parent = metric.spec, metric.within
    learnt = [norm for norm in norms if not norm.assumed]
    made = Norm(metric=metric, worse=0, noise=_ASSUMED_NOISE, n=[], mean=[], sd=[], weights=[], assumed=True)
    sibling = next((norm for norm in learnt if norm.metric.within == parent), None) if parent else None
    sibling = sibling or next((norm for norm in learnt if norm.metric == parent), None)
    alike = (norm for norm in learnt if norm.metric[:2] == metric[:2] and norm.metric.detail == metric.detail)
    peers = [norm.mean[0] for norm in alike if not spec.within]
    # What a learnt signal says of one component is no guide to another. Nor are later calls, since a tool is often
    # called again just because the first call found nothing.
    is_particular = spec.learner or (metric.later and metric.owner_kind == "tool")
    comparable = peers and spec.worse == "higher" and spec.unit == "share" and metric.component and not is_particular
    if spec.assumed or comparable:
        level, least = spec.assumed or _BESIDE_SIBLINGS
        n, mean = [_ASSUMED_RUNS] + [0] * (segments - 1), [max([level, *peers])] * segments
        return replace(made, worse=spec.direction, n=n, mean=mean, least=least, like=sibling and sibling.metric)
    if not sibling or (
        sibling.metric == parent and sibling.metric.within and sibling.n[0] * sibling.mean[0] < MIN_VALUES
    ):
        return None  # Nothing like it was seen, or the field around it was too rare to say what it holds.
    return replace(made, n=sibling.n, mean=[0.0] * segments, like=sibling.metric)
