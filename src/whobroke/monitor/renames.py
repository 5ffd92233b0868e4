"""Sees that an agent has been renamed, so that it keeps its baseline."""

from collections.abc import Iterator, Sequence
from typing import Any, Final, TypeVar

import numpy as np
from msgspec.structs import replace

from whobroke.measure.table import Column, Ints, Mask, Table
from whobroke.model.clock import HOUR
from whobroke.model.component import Component
from whobroke.monitor.baseline import Baseline, Order, Rename
from whobroke.signals.metric import Metric, metric_for

T = TypeVar("T")
_FEWEST_LATELY: Final = 60
"""In thin traffic, half a day has too few runs to show that the old name has gone."""


def former_name(agent: str, appeared: int, baseline: Baseline, table: Table) -> str | None:
    """The one agent that this new one has replaced: it has gone, and had the same work, tools and place in the order.

    `table` has runs from before `appeared`, and the latest ones.
    """
    ends = np.sort(table.end)[-_FEWEST_LATELY:].tolist() or [0]
    before, lately = table.end < appeared, table.end > max(appeared, min(ends[0], ends[-1] - 12 * HOUR))
    if (share := _share(table, agent, lately)) * lately.sum() < 10:
        return None
    known = [
        n.metric.owner
        for n in baseline.norms
        if n.metric == metric_for("presence", "agent", n.metric.owner) and not n.appeared
    ]
    alike = [
        old
        for old in known
        if share / 2 < _share(table, old, before) < share * 2 and _share(table, old, lately) < share / 20
        if _is_alike(table, baseline.order, old, agent)
    ]
    return alike[0] if len(alike) == 1 else None


def _share(table: Table, agent: str, among: Mask) -> float:
    return int(np.count_nonzero(among[table.column(metric_for("presence", "agent", agent)).rows])) / max(
        1, int(among.sum())
    )


def _is_alike(table: Table, order: Order, old: str, new: str) -> bool:
    setups = [table.setups[each] for each in np.unique(table.setup)]
    prompts = [
        {text.replace(name, "") for each in setups for agent, text in each.prompts if agent == name}
        for name in (old, new)
    ]
    tools = [{m.owner for m in table.columns if m.owner_kind == "tool" and m.agent == name} for name in (old, new)]
    same_place = set(order.before.get(old, ())) == set(order.before.get(new, ()))
    return bool(prompts[0] & prompts[1]) or (tools[0] == tools[1] and (bool(tools[0]) or same_place))


def renamed(metric: Metric, old: str, new: str) -> Metric:
    def swapped(name: str, applies: bool = True) -> str:
        return new if applies and name == old else name

    owner, detail = swapped(metric.owner, metric.owner_kind == "agent"), swapped(metric.detail, metric.is_route)
    if metric.role == "field_value" and detail.endswith(f"={old}"):  # As when a router says whose turn it is.
        detail = detail.removesuffix(old) + new
    return metric._replace(owner=owner, agent=swapped(metric.agent), detail=detail)


def under_new_name(value: T, old: str, new: str) -> T:
    """With every metric and component renamed, however deep in tuples and dicts it lies."""

    def walk(part: Any) -> Any:
        if isinstance(part, Metric):
            return renamed(part, old, new)
        if isinstance(part, Component):
            return Component("agent", new) if part == Component("agent", old) else part
        if isinstance(part, dict):
            return {walk(key): walk(each) for key, each in part.items()}
        return getattr(part, "_make", tuple)(map(walk, part)) if isinstance(part, tuple) else part

    found: T = walk(value)
    return found


def inherit(baseline: Baseline, rename: Rename) -> Baseline:
    """The old name's norms under the new one. Their summaries go with them."""
    old, new, _ = rename
    moved = {
        metric: replace(norm, metric=metric, first_name=norm.first_name or norm.metric)
        for norm in baseline.norms
        if (metric := renamed(norm.metric, old, new)) != norm.metric
    }
    norms = {norm.metric: norm for norm in baseline.norms if renamed(norm.metric, old, new) == norm.metric} | moved
    order = Order(*map(dict, (_without(each, old) for each in (baseline.order.before, baseline.order.inside))))
    return replace(
        baseline,
        norms=[replace(n, like=renamed(n.like, old, new)) if n.like else n for n in norms.values()],
        order=order,
        renames=[*baseline.renames, rename],
    )


def with_current_names(columns: dict[Metric, Column], ends: Ints, renames: Sequence[Rename]) -> dict[Metric, Column]:
    """What an agent did under its old name counts for the new one. `ends` are those of the columns' runs."""
    for old, new, until in renames:
        columns = dict(columns)
        for metric, column in [pair for pair in columns.items() if renamed(pair[0], old, new) != pair[0]]:
            earlier, target = ends[column.rows] <= until, renamed(metric, old, new)
            columns[metric] = column.where(~earlier)
            columns[target] = column.where(earlier).joined(columns.get(target))
    return columns


def _without(others: dict[str, list[str]], old: str) -> Iterator[tuple[str, list[str]]]:
    return ((agent, [each for each in theirs if each != old]) for agent, theirs in others.items() if agent != old)
