"""Counts the runs, conversations and customers that an incident has touched, and what it costs."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from whobroke.measure.attributes import customer_rank
from whobroke.measure.table import Floats, Mask, Table
from whobroke.model.clock import DAY, HOUR
from whobroke.model.verdict import Estimate, Impact
from whobroke.signals.metric import metric_for


def impact_of(table: Table, count: Callable[[int, int], int], bad: Mask, before: Mask, after: Mask) -> Impact:
    """The table may be a sample. `count` gives the true number of runs that ended between two times."""
    weights, touched = _weights(table, count, after), bad & after
    name = max(table.attributes, key=customer_rank, default="")
    customers = table.attributes[name].codes[touched] if customer_rank(name) else None
    conversations = table.conversation[touched]
    extra = spent = None
    rows, logarithms, _ = table.column(metric_for("cost"))
    if after[rows].any():
        costs, ends = np.exp(logarithms), table.end[after]
        # A short incident is costed at the pace at which its runs came, as if it had gone on for a day.
        days = max(int(np.ptp(ends)), HOUR // 6) / DAY
        spent = float((costs * weights[rows])[bad[rows]].sum() / days)
        extra = _extra(costs[before[rows]], costs[after[rows]], float(weights[rows].sum()) / days)
    return Impact(
        runs=round(float(weights[touched].sum())),
        conversations=len(np.unique(conversations[conversations != 0])) if table.conversation.any() else None,
        customers=None if customers is None else len(np.unique(customers[customers >= 0])),
        exact=bool((weights[after] == 1).all()),
        extra_usd_per_day=extra,
        bad_runs_usd_per_day=spent,
    )


def _weights(table: Table, count: Callable[[int, int], int], after: Mask) -> Floats:
    """How many runs each of those `after` stands for. The latest are sampled more densely than the rest."""
    weights, ends = np.zeros(len(table)), np.sort(table.end[after])
    edges = np.unique([*(ends[:1] - 1), *ends[199::200], *ends[-1:]]).tolist()
    for low, high in pairwise(edges):
        inside = (table.end > low) & (table.end <= high)
        weights[inside & after] = max(1.0, count(low, high) / np.count_nonzero(inside))
    return weights


def _extra(before: Floats, after: Floats, runs_a_day: float) -> Estimate | None:
    if min(len(before), len(after)) < 2:
        return None
    more = float(after.mean() - before.mean()) * runs_a_day
    reach = 1.96 * float(before.var(ddof=1) / len(before) + after.var(ddof=1) / len(after)) ** 0.5 * runs_a_day
    return Estimate(more, len(after), (more - reach, more + reach))
