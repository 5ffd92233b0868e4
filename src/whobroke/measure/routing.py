"""Holds the route taken against the true one, where a label or an audit gives that."""

import re
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Final, NamedTuple

from whobroke.model.run import Run

TRUE_ROUTE: Final = re.compile(r"(?:^|[._])(?:true|expected|correct|audited)[._]?(?:route|agent|queue)$", re.IGNORECASE)
_names_a_route: Final = lru_cache(maxsize=4096)(TRUE_ROUTE.search)


class Routing(NamedTuple):
    truth: str
    taken: dict[str, str]
    """Where each agent first sent the work."""


def routing_of(run: Run, attribute: str | None) -> Routing | None:
    for name, value in (*run.attributes.items(), *[(s.name, s.label) for s in run.scores if s.label]):
        if value and (name == attribute if attribute else _names_a_route(name)):
            taken: dict[str, str] = {}
            for handoff in run.handoffs:
                if handoff.kind != "return":
                    taken.setdefault(run.turns[handoff.sender].agent, run.turns[handoff.receiver].agent.lower())
            return Routing(value.strip().lower(), taken)
    return None


class RouteAudit:
    """An agent's router is learnt as the one that usually hands to it. Runs must come in order of time."""

    def __init__(self) -> None:
        self._senders: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def see(self, routing: Routing) -> tuple[str, str, str] | None:
        """The router, the true route and the route taken."""
        for sender, receiver in routing.taken.items():
            self._senders[receiver][sender] += 1
        for router, _ in self._senders.get(routing.truth, Counter()).most_common(1):
            if router in routing.taken:
                return router, routing.truth, routing.taken[router]
        return None
