"""Measures which agents, models and tools the work goes to."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, Final, TypeAlias

from whobroke.signals.declaration import About, declare, signal
from whobroke.signals.learner import Learner
from whobroke.signals.metric import Key
from whobroke.signals.views import RunView, TurnView

TRUE_ROUTE: Final = re.compile(r"(?:^|[._])(?:true|expected|correct|audited)[._]?(?:route|agent|queue)$", re.IGNORECASE)
_names_a_route: Final = lru_cache(maxsize=4096)(TRUE_ROUTE.search)
_CHOICE: dict[str, Any] = {"family": "choice", "within": "presence"}
_ROUTE: dict[str, Any] = {"on": "run", "role": "route", "coordination": True, "fault": "misrouting", **_CHOICE}
_LOOP: dict[str, Any] = {"worse": "higher", "family": "count", "unit": "count", "coordination": True, "fault": "loop"}

Audit: TypeAlias = tuple[str, dict[str, str]]
"""A run's true route, and where each agent first sent the work."""


@signal("uses_model", label="uses the model {}", stage=0, role="model_choice", **_CHOICE)
def uses_model(turn: TurnView) -> dict[str, float]:
    return {call.name: 1 for call in turn.calls if call.kind == "model" and not call.inferred}


@signal("uses_tool", label="uses the tool {}", stage=0, **_CHOICE)
def uses_tool(turn: TurnView) -> dict[str, float]:
    return {call.name: 1 for call in turn.calls if call.kind == "tool" and not call.inferred}


@signal("route", label="hands over to {}", stage=15, **_ROUTE)
def route(whole: RunView) -> dict[About, float]:
    return _newcomers(whole, "pass")


@signal("delegates", label="delegates to {}", stage=0, **_ROUTE)
def delegates(whole: RunView) -> dict[About, float]:
    return _newcomers(whole, "delegate")


def _newcomers(whole: RunView, kind: str) -> dict[About, float]:
    """Work that goes to an agent a second time is rework, and no choice of route."""
    return {
        About("agent", turn.agent, turn.agent, each.receiver.agent): 1
        for turn in whole.turns
        for each in turn.sent
        if each.receiver.first and each.handoff.kind == kind
    }


@signal("rework", on="run", label="times it sends work back or again", stage=16, role="rework", reaction=1.0, **_LOOP)
def rework(whole: RunView) -> dict[About, float]:
    counts = dict.fromkeys([turn.agent for turn in whole.run.turns], 0)
    if len(counts) < len(whole.run.turns):
        places = {agent: place for place, agent in enumerate(counts)}
        for each in (each for turn in whole.turns for each in turn.sent if not each.receiver.first):
            sender = each.sender.agent
            counts[sender] += each.handoff.kind == "delegate" or places[each.receiver.agent] < places[sender]
    return {About("agent", agent, agent): count for agent, count in counts.items()}


@signal("hops", on="run", label="hand-offs", stage=5, **_LOOP)
def hops(whole: RunView) -> int | None:
    return len(whole.run.handoffs) if whole.run.turns else None


class Routers(Learner[dict[str, str]]):
    """Learns each agent's router, which is the one that usually hands to it."""

    name, model = "misroute", dict[str, str]

    @staticmethod
    def note(whole: RunView) -> Audit | None:
        run, attribute = whole.run, whole.settings.runs.true_route_attribute
        for name, value in (*run.attributes.items(), *[(s.name, s.label) for s in run.scores if s.label]):
            if value and (name == attribute if attribute else _names_a_route(name)):
                sent = [each for turn in whole.turns for each in turn.sent]
                return value.strip().lower(), {s.sender.agent: s.receiver.agent.lower() for s in reversed(sent)}
        return None

    @staticmethod
    def learn(notes: Sequence[Audit], parts: Collection[str] | None = None) -> dict[str, dict[str, str]]:
        senders: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for _, taken in notes:
            for sender, receiver in taken.items():
                senders[receiver][sender] += 1
        return {"": {receiver: counts.most_common(1)[0][0] for receiver, counts in senders.items()}}

    def observe(self, notes: Sequence[Audit], ends: Sequence[int]) -> Iterator[dict[Key, float]]:
        for truth, taken in notes:
            if "" not in self.models:
                yield {self.unlearnt("", "run", ""): 0}
            elif (router := self.models[""].get(truth)) and router in taken:
                yield {(self.name, "agent", router, router, ""): taken[router] != truth}
            else:
                yield {}


misroute = declare(
    "misroute",
    label="wrong routes",
    verb="sends the work to the wrong agent",
    worse="higher",
    min_effect=0.03,
    stage=16,
    coordination=True,
    reaction=0.05,
    marks_failure=True,
    fault="misrouting",
    learner=Routers,
)


def audited_routes(notes: dict[str, dict[int, Any]]) -> Iterator[tuple[int, str, str, str]]:
    """From a table's notes: each audited run's row, its router, its true route and the route taken."""
    audits: dict[int, Audit] = notes.get(misroute.name, {})
    routers = Routers.learn(list(audits.values()))[""]
    for row, (truth, taken) in audits.items():
        if (router := routers.get(truth)) and router in taken:
            yield row, router, truth, taken[router]
