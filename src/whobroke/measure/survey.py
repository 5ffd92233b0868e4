"""Counts what a workflow's traces contain, and where its time and money go."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from math import nan
from typing import Final, NamedTuple

from whobroke.model.clock import LATEST
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.verdict import AgentUse, Edge
from whobroke.pricing import call_cost
from whobroke.signals.declaration import Need
from whobroke.signals.views import own_seconds


class _Form(NamedTuple):
    """What is counted of a run. Most runs share theirs with many others."""

    agents: tuple[str, ...]
    calls: tuple[tuple[str, str], ...]
    callers: tuple[int, ...]
    """The turn of each model call that was answered."""
    edges: tuple[tuple[int, int], ...]
    scores: frozenset[str]
    shown: frozenset[str]
    recognised: frozenset[tuple[str, str]]
    gaps: tuple[str, ...]


@dataclass
class Survey:
    """Call `settle` after the last run."""

    runs: int = 0
    start: int = LATEST
    end: int = 0
    having: Counter[str] = field(default_factory=Counter)
    """How many runs show each of the things that `doctor` asks about."""
    recognised: set[tuple[str, str]] = field(default_factory=set)
    gaps: Counter[str] = field(default_factory=Counter)
    scores: Counter[str] = field(default_factory=Counter)
    unpriced: set[str] = field(default_factory=set)
    components: dict[str, Counter[str]] = field(
        default_factory=lambda: {kind: Counter() for kind in ("agent", "model", "tool")}
    )
    labels: dict[str, set[str]] = field(default_factory=dict)
    model_calls: Counter[str | None] = field(default_factory=Counter)
    """By agent."""
    has_read_text: bool = False
    """Whether `having` also counts the `NEEDS`. Measured runs no longer have their text."""
    _edges: Counter[tuple[str, str]] = field(default_factory=Counter)
    _use: dict[str, "array[float]"] = field(default_factory=dict)
    """By agent: the seconds and the cost (or NaN) of each run in turn."""
    _forms: dict[_Form, int] = field(default_factory=dict)

    def add(self, run: Run, settings: Settings) -> None:
        self.runs += 1
        self.start, self.end = min(self.start, run.start), max(self.end, run.end)
        for name, value in run.labels.items():
            if len(values := self.labels.get(name) or self.labels.setdefault(name, set())) <= 200:
                values.add(value)
        agents, callers, shown = tuple([turn.agent for turn in run.turns]), [], _shown(run)
        costs: dict[str, float] = {}
        for call in run.calls:
            if call.kind == "model":
                shown.add("model calls")
                if call.usage:
                    shown.add("tokens")
                elif call.error:
                    continue
                callers.append(call.turn)
                if (cost := call_cost(call, settings.prices)) is None and call.usage:
                    self.unpriced.add(call.served_by or call.name)
                if call.turn >= 0:
                    costs[agents[call.turn]] = costs.get(agents[call.turn], 0) + (nan if cost is None else cost)
        seconds: dict[str, float] = {}
        for agent, own in zip(agents, own_seconds(run), strict=True):
            seconds[agent] = seconds.get(agent, 0) + own
        for agent, own in seconds.items():
            (self._use.get(agent) or self._use.setdefault(agent, array("d"))).extend((own, costs.get(agent, nan)))
        form = _Form(
            agents,
            tuple([(call.kind, call.name) for call in run.calls]),
            tuple(callers),
            tuple([(each.sender, each.receiver) for each in run.handoffs if each.kind != "return"]),
            frozenset([score.name for score in run.scores]),
            frozenset(shown),
            run.recognised,
            run.gaps,
        )
        self._forms[form] = self._forms.get(form, 0) + 1
        if len(self._forms) > 1000:
            self.settle()

    def settle(self) -> "Survey":
        for form, runs in self._forms.items():
            self.recognised |= form.recognised
            for counter, names in (
                (self.gaps, form.gaps),
                (self.scores, sorted(form.scores)),
                (self.having, form.shown),
            ):
                for name in names:
                    counter[name] += runs
            for kind, name in dict.fromkeys([*[("agent", agent) for agent in form.agents], *form.calls]):
                self.components[kind][name] += runs
            for turn in form.callers:
                self.model_calls[form.agents[turn] if turn >= 0 else None] += runs
            for sender, receiver in form.edges:
                self._edges[form.agents[sender], form.agents[receiver]] += runs
        self._forms.clear()
        return self

    def merge(self, later: "Survey") -> None:
        self.runs, self.start, self.end = self.runs + later.runs, min(self.start, later.start), max(self.end, later.end)
        for name in ("having", "recognised", "gaps", "scores", "unpriced", "model_calls", "_edges"):
            getattr(self, name).update(getattr(later, name))
        for kind, counts in later.components.items():
            self.components[kind].update(counts)
        for name, values in later.labels.items():
            if len(known := self.labels.setdefault(name, set())) <= 200:
                known.update(sorted(values - known)[: 201 - len(known)])
        for agent, use in later._use.items():
            self._use.setdefault(agent, array("d")).extend(use)

    def agents(self) -> list[AgentUse]:
        """In order of first appearance. Time leaves out the wait for delegates; both are per run taken part in."""
        import numpy as np  # `doctor` has no other use for it.

        found = []
        for agent, use in self._use.items():
            times, costs = np.sort(use[::2]), np.array(use[1::2])
            cost = float(np.nanmean(costs)) if not np.isnan(costs).all() else None
            found.append(
                AgentUse(agent, len(times), float(np.median(times)), float(times[int(0.95 * len(times))]), cost)
            )
        return found

    def edges(self) -> list[Edge]:
        return [Edge(sender, receiver, count / self.runs) for (sender, receiver), count in self._edges.items()]


NEEDS: Final[dict[Need, str]] = {
    "text": "the input and the output of an agent or a tool",
    "answers": "the input and the output of an agent",
    "routes": "an agent that hands its input on to another",
    "actions": "an agent with an input, an output and tool calls",
    "arguments": "an agent with an input, and the arguments of its tool calls",
    "panels": "two agents that are given the same input and each answer it",
    "follow-ups": "requests that share a conversation id",
}


def needs_met(run: Run) -> set[Need]:
    """Which of the `NEEDS` of the signals that read text."""
    met = set[Need]()
    answering = [turn for turn in run.turns[:20] if turn.input is not None and turn.output is not None]
    for call in (each for each in run.calls if each.kind == "tool"):
        turn = run.turns[call.turn] if call.turn >= 0 and run.turns[call.turn].input is not None else None
        if call.arguments is not None and call.result is not None:
            met.add("text")
        if turn and turn.output is not None:
            met.add("actions")
        if turn and call.arguments is not None:
            met.add("arguments")
    if answering:
        met |= {"text", "answers"}
    if any(run.turns[each.sender].input is not None for each in run.handoffs):
        met.add("routes")
    if any(one.agent != other.agent and one.input == other.input for one, other in combinations(answering, 2)):
        met.add("panels")
    if run.conversation and run.input is not None:
        met.add("follow-ups")
    return met


def _shown(run: Run) -> set[str]:
    shown = set()
    for turn in run.turns:
        shown.add("agents")
        if turn.output is not None:
            shown.add("payloads")
        if turn.setup and turn.setup.prompt:
            shown.add("prompts")
        if turn.setup and turn.setup.version:
            shown.add("versions")
    for score in run.scores:
        shown.update(("scores", "agent scores") if score.agent else ("scores",))
    for name, present in (
        ("payloads", not run.turns and run.output is not None),
        ("shared state", [each for each in run.handoffs if each.fields and len({*each.fields.values()}) > 1]),
        ("versions", run.version),
        ("labels", run.labels),
        ("conversations", run.conversation),
        ("later turns", run.conversation_turn > 1),
    ):
        if present:
            shown.add(name)
    return shown
