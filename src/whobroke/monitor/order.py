"""Learns the order in which a workflow's agents work."""

from collections import Counter

from whobroke.measure.table import Table
from whobroke.monitor.baseline import Order


def order_of(table: Table) -> Order:
    together: Counter[tuple[str, str]] = Counter()
    earlier: Counter[tuple[str, str]] = Counter()
    inside: dict[str, dict[str, None]] = {}
    for path, count in Counter(table.path.tolist()).most_common(500):
        started: list[str] = []
        ended: set[str] = set()
        for agent, event in table.paths[path]:
            inside.setdefault(agent, {})
            if event == "-":
                ended.add(agent)
                continue
            if event not in ("+", agent):
                inside[event][agent] = None
            for other in started:
                together[other, agent] += count
                together[agent, other] += count
                earlier[other, agent] += count * (other in ended)
            started.append(agent)
    before = {b: [a for a in inside if earlier[a, b] > 0.6 * together[a, b]] for b in inside}
    return Order(before, {agent: list(delegates) for agent, delegates in inside.items() if delegates})


def with_new_agents(order: Order, table: Table) -> Order:
    """The same order, with a place for each agent that only these runs have."""
    latest = order_of(table)
    new = set(latest.before) - set(order.before)

    def joined(known: dict[str, list[str]], seen: dict[str, list[str]]) -> dict[str, list[str]]:
        more = {a: [*known.get(a, ()), *(b for b in others if new & {a, b})] for a, others in seen.items()}
        return known | {agent: others for agent, others in more.items() if others or seen is latest.before}

    return Order(joined(order.before, latest.before), joined(order.inside, latest.inside)) if new else order
