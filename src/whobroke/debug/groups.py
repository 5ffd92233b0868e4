"""Groups an incident's bad runs by what was asked, and by how they failed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Final, Literal

import numpy as np

from whobroke.debug.symptom import Split
from whobroke.measure.table import Mask, Table
from whobroke.model.names import error_kind
from whobroke.model.verdict import Estimate, RunGroup
from whobroke.monitor.topics import Topic
from whobroke.stats.intervals import wilson

_MOST_WAYS: Final = 4
_SMALLEST: Final = 0.1


def groups_of(table: Table, split: Split, after: Mask, topics: Sequence[Topic]) -> list[RunGroup]:
    """A way of failing is listed only if there are several, since one alone is the incident's symptom."""
    bad, rest = split.bad & after, split.measured & ~split.bad & after

    def group(by: Literal["request", "failure"], name: str, runs: Mask) -> RunGroup:
        examples = [table.ids[row] for row in np.flatnonzero(runs & bad)[:-4:-1]]
        return RunGroup(by, name, _share(runs, bad), _share(runs, rest), examples)

    ways, left = list[RunGroup](), bad
    for name, runs in [*_errors(table, bad), *split.ways]:
        if np.count_nonzero(runs & left) >= max(2, _SMALLEST * bad.sum()) and len(ways) < _MOST_WAYS:
            ways.append(group("failure", name, runs & (left | rest)))
            left = left & ~runs
    return [*(group("request", each.name, each.runs) for each in topics), *ways * (len(ways) > 1)]


def _errors(table: Table, bad: Mask) -> list[tuple[str, Mask]]:
    """The commonest among the bad runs first."""
    found = defaultdict[str, list[int]](list)
    for row, component, message in table.failures:
        found[f"{component.name if component else 'the run'} fails with {error_kind(message)}"].append(row)
    commonest = sorted(found, key=lambda name: -bad[found[name]].sum())[:_MOST_WAYS]
    return [(name, np.isin(np.arange(len(table)), found[name])) for name in commonest]


def _share(runs: Mask, among: Mask) -> Estimate:
    n = int(among.sum())
    share = int((runs & among).sum()) / max(n, 1)
    return Estimate(share, n, wilson(share, n))
