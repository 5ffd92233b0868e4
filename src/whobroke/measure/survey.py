"""What a workflow's traces contain, and where its time and money go."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean, median

from whobroke.measure.values import own_seconds
from whobroke.model.clock import LATEST
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.verdict import AgentUse, Edge
from whobroke.pricing import call_cost


@dataclass
class Survey:
    settings: Settings
    runs: int = 0
    start: int = LATEST
    end: int = 0
    having: Counter[str] = field(default_factory=Counter)
    """How many runs show each of the things that `doctor` asks about."""
    recognised: set[tuple[str, str]] = field(default_factory=set)
    gaps: Counter[str] = field(default_factory=Counter)
    scores: Counter[str] = field(default_factory=Counter)
    unpriced: set[str] = field(default_factory=set)
    components: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    labels: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    model_calls: Counter[str | None] = field(default_factory=Counter)
    """By agent."""
    _edges: Counter[tuple[str, str]] = field(default_factory=Counter)
    _use: defaultdict[str, list[tuple[float, float | None]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, run: Run) -> None:
        self.runs += 1
        self.start, self.end = min(self.start, run.start), max(self.end, run.end)
        self.recognised |= run.recognised
        self.gaps.update(run.gaps)
        self.scores.update({score.name for score in run.scores})
        for kind, name in dict.fromkeys(
            [*(("agent", t.agent) for t in run.turns), *((c.kind, c.name) for c in run.calls)]
        ):
            self.components[kind][name] += 1
        for name, value in run.labels.items():
            if len(self.labels[name]) <= 200:
                self.labels[name].add(value)
        forward = (handoff for handoff in run.handoffs if handoff.kind != "return")
        self._edges.update((run.turns[each.sender].agent, run.turns[each.receiver].agent) for each in forward)
        self._add_use(run)
        models, setups = ([call for call in run.calls if call.kind == "model"], [t.setup for t in run.turns if t.setup])
        shown = {
            "agents": run.turns,
            "model calls": models,
            "tokens": any(call.usage for call in models),
            "payloads": any(turn.output is not None for turn in run.turns)
            or (not run.turns and run.output is not None),
            "shared state": any(len(set((each.fields or {}).values())) > 1 for each in run.handoffs),
            "prompts": any(setup.prompt for setup in setups),
            "versions": run.version or any(setup.version for setup in setups),
            "scores": run.scores,
            "agent scores": any(score.agent for score in run.scores),
            "labels": run.labels,
            "conversations": run.conversation,
            "later turns": run.conversation_turn > 1,
        }
        self.having.update(name for name, present in shown.items() if present)

    def _add_use(self, run: Run) -> None:
        seconds: defaultdict[str, float] = defaultdict(float)
        costs: defaultdict[str | None, list[float | None]] = defaultdict(list)
        for turn, own in zip(run.turns, own_seconds(run), strict=True):
            seconds[turn.agent] += own
        for call in run.calls:
            if call.kind == "model" and (call.usage or not call.error):
                self.model_calls[run.agent_of(call)] += 1
                costs[run.agent_of(call)].append(cost := call_cost(call, self.settings.prices))
                if cost is None and call.usage:
                    self.unpriced.add(call.served_by or call.name)
        for agent, time in seconds.items():
            known = costs[agent] and None not in costs[agent]
            self._use[agent].append((time, sum(cost or 0 for cost in costs[agent]) if known else None))

    def agents(self) -> list[AgentUse]:
        """In order of first appearance. Time leaves out the wait for delegates; both are per run taken part in."""
        found = []
        for agent, use in self._use.items():
            times, costs = sorted(time for time, _ in use), [cost for _, cost in use if cost is not None]
            found.append(
                AgentUse(agent, len(use), median(times), times[int(0.95 * len(use))], fmean(costs) if costs else None)
            )
        return found

    def edges(self) -> list[Edge]:
        return [Edge(sender, receiver, count / self.runs) for (sender, receiver), count in self._edges.items()]
