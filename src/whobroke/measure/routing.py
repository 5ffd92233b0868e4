"""Holds the route taken against the true one, where a label or an audit gives that."""

import re
from collections import Counter, defaultdict
from typing import Final

from whobroke.model.run import Run

TRUE_ROUTE: Final = re.compile(r"(?:^|[._])(?:true|expected|correct|audited)[._]?(?:route|agent|queue)$", re.IGNORECASE)


class RouteAudit:
    """An agent's router is learnt as the one that usually hands to it. Runs must come in order of time."""

    def __init__(self, attribute: str | None) -> None:
        self._attribute = attribute
        self._senders: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def see(self, run: Run) -> tuple[str, str, str] | None:
        """The router, the true route and the route taken."""
        truth = self._truth(run)
        if truth is None:
            return None
        taken: dict[str, str] = {}
        for handoff in run.handoffs:
            sender, receiver = run.turns[handoff.sender].agent, run.turns[handoff.receiver].agent
            if handoff.kind != "return" and sender not in taken:
                taken[sender] = receiver
                self._senders[receiver.lower()][sender] += 1
        for router, _ in self._senders.get(truth, Counter()).most_common(1):
            if router in taken:
                return router, truth, taken[router].lower()
        return None

    def _truth(self, run: Run) -> str | None:
        for name, value in (*run.attributes.items(), *((s.name, s.label) for s in run.scores if s.label)):
            if value and (name == self._attribute if self._attribute else TRUE_ROUTE.search(name)):
                return value.strip().lower()
        return None
