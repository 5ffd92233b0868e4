"""Sees that an agent has been renamed, so that it keeps its baseline."""

from collections.abc import Collection, Iterator

import numpy as np
from msgspec.structs import replace

from whobroke.measure.table import Mask, Table
from whobroke.model.clock import HOUR
from whobroke.monitor.baseline import Baseline, Order
from whobroke.signals.metric import Metric, metric_for


def former_name(agent: str, appeared: int, baseline: Baseline, table: Table) -> str | None:
    """The one agent that this new one has replaced: it has gone, and had the same work, tools and place in the order.

    `table` has runs from before `appeared`, and the latest ones.
    """
    before, lately = table.end < appeared, table.end > max(appeared, int(table.end.max(initial=0)) - 12 * HOUR)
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


def inherit(
    baseline: Baseline, old: str, new: str, since: int, cited: Collection[Metric]
) -> tuple[Baseline, list[Metric]]:
    """Also the metrics that now have a norm. What a signal had learnt of the old name is learnt again for the new.

    The `cited` metrics also keep their norms under the old name, so that their incidents can still be described.
    """
    norms, inherited = {norm.metric: norm for norm in baseline.norms}, []
    for norm in baseline.norms:
        if (metric := renamed(norm.metric, old, new)) != norm.metric:
            if norm.metric not in cited:
                del norms[norm.metric]
            if not (metric.spec.learner or norm.assumed):
                runs, hours = norm.runs or baseline.runs, norm.hours or baseline.hours
                norms[metric] = replace(norm, metric=metric, since=since, runs=runs, hours=hours)
                inherited.append(metric)
    order = Order(*map(dict, (_without(each, old) for each in (baseline.order.before, baseline.order.inside))))
    return replace(baseline, norms=list(norms.values()), order=order), inherited


def _without(others: dict[str, list[str]], old: str) -> Iterator[tuple[str, list[str]]]:
    return ((agent, [each for each in theirs if each != old]) for agent, theirs in others.items() if agent != old)
