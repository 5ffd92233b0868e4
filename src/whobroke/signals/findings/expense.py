"""Finds three ways in which a run's cost gets out of hand."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Final

from whobroke.ingest.jsontext import as_number
from whobroke.model.findings import Finding
from whobroke.model.path import Path, Step
from whobroke.model.settings import Settings
from whobroke.model.text import listing
from whobroke.pricing import call_cost
from whobroke.signals.cost import totals
from whobroke.signals.findings.language import numbers

ESTIMATE: Final = "estimate_usd"
"""The run attribute."""
_GROWING_CALLS: Final = 8
_GROWTH: Final = 4
_LARGE_CONTEXT: Final = 20_000


def fan_out(path: Path, settings: Settings) -> Iterable[Finding]:
    return _fan_out(path, settings.findings.fan_out) if len(path.run.turns) > settings.findings.fan_out else ()


def _fan_out(path: Path, most: int) -> Iterator[Finding]:
    """Those that one agent has out at once, with their own delegates."""
    roots: dict[int, int] = {}
    waiting: dict[int, dict[int, Step]] = {}
    widest: dict[int, list[Step]] = {}
    for step in path.steps:
        handoff = step.handoff
        if handoff and handoff.kind != "return":
            root = roots.get(step.turn, step.turn)
            if handoff.kind == "delegate":
                roots[handoff.receiver] = root
            out = waiting.setdefault(root, {})
            out[handoff.receiver] = step
            if len(out) > max(most, len(widest.setdefault(root, []))):
                widest[root] += [step] if widest[root] else out.values()
        elif step.turn in roots and (handoff or step.kind == "failure"):
            waiting[roots[step.turn]].pop(step.turn, None)
    for steps in filter(None, widest.values()):
        agent, names = steps[0].agent, [name for name, _ in Counter(step.name for step in steps).most_common()]
        text = f"{agent} had {len(steps):,} agents at work at once ({listing(names, 3)})."
        yield Finding("fan_out", (agent,), numbers(steps), steps[0].number, text)


def growing_context(path: Path, _: Settings) -> Iterable[Finding]:
    return _growing(path) if len(path.run.calls) >= _GROWING_CALLS else ()


def _growing(path: Path) -> Iterator[Finding]:
    """One agent's own context, or else one that all of them share."""
    sizes = [
        (step, step.call.usage.input)
        for step in path.steps
        if step.call and step.call.usage and step.call.usage.input and not (step.call.inferred or step.error)
    ]
    own: dict[str, list[tuple[Step, int]]] = {}
    for pair in sizes:
        own.setdefault(pair[0].agent, []).append(pair)
    for series in filter(None, map(_longest_rise, own.values())) if not (whole := _longest_rise(sizes)) else [whole]:
        agents = tuple(filter(None, (name for name, _ in Counter(step.agent for step, _ in series).most_common())))
        text = (
            f"The context grew over {len(series):,} calls, from {series[0][1]:,} to {series[-1][1]:,} tokens, "
            f"so that {sum(size for _, size in series):,} were read in all."
        )
        yield Finding("growing_context", agents, numbers(step for step, _ in series), series[1][0].number, text)


def _longest_rise(sizes: list[tuple[Step, int]]) -> list[tuple[Step, int]]:
    best, start = list[tuple[Step, int]](), 0
    for end in range(1, len(sizes) + 1):
        if end == len(sizes) or sizes[end][1] <= sizes[end - 1][1]:
            large = sizes[end - 1][1] >= max(_LARGE_CONTEXT, _GROWTH * sizes[start][1])
            if large and end - start >= max(_GROWING_CALLS, len(best)):
                best = sizes[start:end]
            start = end
    return best


def over_estimate(path: Path, settings: Settings) -> Iterable[Finding]:
    stated = path.run.attributes.get(ESTIMATE)
    estimate = as_number(stated) if stated else settings.findings.estimate_usd
    if not estimate or estimate < 0 or (cost := totals(path.run, settings.prices).cost_usd or 0) <= estimate:
        return ()
    spent, costs = defaultdict[str, float](float), {}
    for step in path.steps:
        if step.kind == "model" and step.call:
            costs[step] = call_cost(step.call, settings.prices) or 0.0
            spent[step.agent] += costs[step]
    dearest = sorted(costs, key=costs.__getitem__, reverse=True)[:3]
    agent, own = max(spent.items(), key=lambda pair: pair[1])
    text = f"It cost about ${cost:.4g}, against an estimate of ${estimate:.4g}"
    text += f"; {agent} spent {own / cost:.0%} of that." if agent else "."
    return [Finding("over_estimate", (agent,) * bool(agent), numbers(dearest), dearest[0].number, text)]
