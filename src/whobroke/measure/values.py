"""One run to one value per metric. Times, tokens, costs and sizes are logarithms.

An agent is measured on its first turn, so that a loop shows as rework and not as a change in everything.
"""

import re
from collections import defaultdict
from math import exp, expm1, log, log1p
from typing import Final

from whobroke.contracts.deliveries import fidelity
from whobroke.contracts.files import declared
from whobroke.measure import payloads
from whobroke.model.metric import Key, Metric
from whobroke.model.run import Call, Run, Turn
from whobroke.model.settings import Settings
from whobroke.pricing import call_cost

LATENCY_FLOOR: Final = 0.05
"""Seconds added before the logarithm, so that a few milliseconds more are never a large change."""
Values = dict[Key, float]


def shown(metric: Metric, value: float) -> float:
    """From the units of testing to those that people use."""
    if not metric.logarithmic:
        return value
    value = min(value, 60)
    unit = metric.spec.unit
    return exp(value) if unit == "usd" else max(0.0, exp(value) - LATENCY_FLOOR if unit == "seconds" else expm1(value))


def tested(metric: Metric, value: float) -> float:
    """The inverse of `shown`."""
    if not metric.logarithmic:
        return value
    value, unit = max(value, 1e-12), metric.spec.unit
    return log(value) if unit == "usd" else log(value + LATENCY_FLOOR) if unit == "seconds" else log1p(value)


def measure(run: Run, settings: Settings) -> Values:
    values: Values = {}
    calls: defaultdict[int, list[Call]] = defaultdict(list)
    for call in run.calls:
        calls[call.turn].append(call)
    costs = {index: _cost(made, settings) for index, made in calls.items()}
    first: dict[str, int] = {}
    seconds = own_seconds(run)
    for index, turn in enumerate(run.turns):
        if first.setdefault(turn.agent, index) == index:
            _turn(turn, seconds[index], values)
            _calls(turn.agent, calls[index], values)
            if cost := costs.get(index):
                values["cost", "agent", turn.agent, turn.agent, ""] = log(cost)
    if -1 in calls:
        _calls("", calls[-1], values)
    _handoffs(run, first, values)
    _outcome(run, values)
    if costs and None not in costs.values() and (total := sum(cost or 0 for cost in costs.values())):
        values["cost", "run", "", "", ""] = log(total)
    if run.guards:
        _guards(run, values)
    if run.facts or settings.facts:
        _declared_facts(run, settings, values)
    if contracts := declared(settings.contracts):
        for (sender, consumer), kept in fidelity(run, contracts).items():
            values["fidelity", "agent", sender, consumer, ""] = kept
    return values


def _guards(run: Run, values: Values) -> None:
    """A fallback is a loss, of its tool or agent. A refusal is a guard at work, and so only a clue."""
    for each in run.guards:
        agent = each.agent if each.agent and ("error", "agent", each.agent, each.agent, "") in values else ""
        kind = "degraded" if each.action == "degraded" else "guard"
        if kind == "degraded" and each.tool and ("call_error", "tool", each.tool, agent, "") in values:
            values[kind, "tool", each.tool, agent, each.reason] = 1
        elif kind == "degraded":
            values[kind, "agent" if agent else "run", agent, agent, each.reason] = 1
        elif each.action != "over_cap":
            values[kind, "run", "", "", each.reason] = 1


def _cost(calls: list[Call], settings: Settings) -> float | None:
    total = 0.0
    for call in calls:
        if call.kind == "model" and (call.usage or not call.error):
            if (cost := call_cost(call, settings.prices)) is None:
                return None
            total += cost
    return total


def own_seconds(run: Run) -> list[float]:
    """Each turn's time, less that spent waiting for its delegates."""
    busy = [(turn.end - turn.start) / 1e9 for turn in run.turns]
    waited_until: dict[int, int] = {}
    for turn in run.turns:
        if turn.parent >= 0 and turn.end > (since := max(turn.start, waited_until.get(turn.parent, 0))):
            busy[turn.parent] = max(0.0, busy[turn.parent] - (turn.end - since) / 1e9)
            waited_until[turn.parent] = turn.end
    return busy


def _turn(turn: Turn, seconds: float, values: Values) -> None:
    agent, output = turn.agent, turn.output
    values["error", "agent", agent, agent, ""] = turn.error is not None
    values["rework", "agent", agent, agent, ""] = 0
    if turn.error is None:
        values["latency", "agent", agent, agent, ""] = log(seconds + LATENCY_FLOOR)
    if output is not None:
        values["empty", "agent", agent, agent, ""] = payloads.is_empty(output)
        payloads.describe(output, values, "agent", agent, agent)
        _facts_kept(turn.input, output, ("facts_kept", "agent", agent, agent, ""), values)


def _facts_kept(given: object, passed: object, key: Key, values: Values) -> None:
    if given is not None and (facts := payloads.facts_in(given)):
        values[key] = len(facts & payloads.facts_in(passed)) / len(facts)


def _calls(agent: str, calls: list[Call], values: Values) -> None:
    models = tools = retries = read = written = counted = 0
    cut_off = refused = False
    for call in calls:
        kind, name, usage = call.kind, call.name, call.usage
        if call.retry:
            retries += 1
        elif kind == "model":
            models += 1
        else:
            tools += 1
        if usage and usage.input and usage.output is not None:
            read, written, counted = read + usage.input, written + usage.output, counted + 1
        if call.finish:
            cut_off, refused = cut_off or call.finish == "cut_off", refused or call.finish == "refused"
        if call.inferred:
            continue
        values.setdefault(("call_error", kind, name, agent, ""), call.error is not None)
        if agent:
            values["uses_model" if kind == "model" else "uses_tool", "agent", agent, agent, name] = 1
        if call.error is None and (key := ("call_latency", kind, name, agent, "")) not in values:
            values[key] = log((call.end - call.start) / 1e9 + LATENCY_FLOOR)
            if kind == "model":
                values["_read", kind, name, agent, ""] = (usage and usage.input) or 0
                values["_written", kind, name, agent, ""] = (usage and usage.output) or 0
            elif call.result is not None:
                values["no_result", kind, name, agent, ""] = empty = payloads.is_empty(call.result)
                if (found := payloads.results_in(call.result)) is not None:
                    values["results", kind, name, agent, ""] = found
                    if type(call.result) is dict:  # Named apart, as stored thresholds on `no_result` leave these out.
                        values["no_result", kind, name, agent, "wrapped"] = not (found or empty)
                values["result_size", kind, name, agent, ""] = log1p(len(repr(call.result)))
    who = "agent" if agent else "run"
    values["retries", who, agent, agent, ""] = retries
    values["tool_calls", who, agent, agent, ""] = tools
    values["model_calls", who, agent, agent, ""] = models
    if models:
        values["cut_off", who, agent, agent, ""] = cut_off
        values["refusal", who, agent, agent, ""] = refused
    if counted:
        values["tokens_in", who, agent, agent, ""] = log1p(read / counted)
        values["tokens_out", who, agent, agent, ""] = log1p(written / counted)


def _handoffs(run: Run, first: dict[str, int], values: Values) -> None:
    turns = run.turns
    for handoff in run.handoffs:
        if handoff.kind == "return":
            continue
        sender, receiver, payload = (turns[handoff.sender].agent, turns[handoff.receiver].agent, handoff.payload)
        if first[receiver] != handoff.receiver:
            if handoff.kind == "delegate" or first[receiver] < first[sender]:
                values["rework", "agent", sender, sender, ""] += 1
        elif handoff.kind == "delegate":
            values["delegates", "agent", sender, sender, receiver] = 1
            if payload is not None:
                payloads.describe(payload, values, "agent", sender, receiver)
                _facts_kept(turns[handoff.sender].input, payload, ("facts_kept", "agent", sender, receiver, ""), values)
        else:
            values["route", "agent", sender, sender, receiver] = 1
            if type(payload) is dict:
                values["type", "agent", sender, receiver, "=an object"] = 1
                writers = handoff.fields or {}
                for name in list(payload)[: payloads.MAX_FIELDS]:
                    if writers.get(name, sender) == sender and payloads.filled(payload[name]):
                        values["filled", "agent", sender, receiver, payloads.field_name(name)] = 1
            elif type(payload) is str and turns[handoff.sender].output is None:
                payloads.describe(payload, values, "agent", sender, receiver)


def _outcome(run: Run, values: Values) -> None:
    values["error", "run", "", "", ""] = run.status == "error"
    if run.turns:
        values["hops", "run", "", "", ""] = len(run.handoffs)
    if run.status == "ok":
        values["latency", "run", "", "", ""] = log((run.end - run.start) / 1e9 + LATENCY_FLOOR)
        if run.output is not None:
            values["empty", "run", "", "", ""] = payloads.is_empty(run.output)
            if refused := payloads.is_refusal(run.output):
                last = max(run.turns, key=lambda turn: turn.end, default=None)
                if last:
                    values["refusal", "agent", last.agent, last.agent, ""] = 1
            values["refusal", "run", "", "", ""] = refused
    values["conversation_turn", "traffic", "traffic", "", ""] = run.conversation_turn
    if run.input is not None:
        payloads.describe(run.input, values, "traffic", "traffic", "")
    if run.input_size is not None:
        values["size", "traffic", "traffic", "", ""] = log1p(run.input_size)
    judged: defaultdict[Key, list[float]] = defaultdict(list)
    for score in run.scores:
        if score.value is not None:
            judged[score_key(score.name, score.agent)].append(score.value)
    for key, scores in judged.items():  # An agent's first score goes with its first turn.
        values[key] = scores[0] if key[2] else sum(scores) / len(scores)


def score_key(name: str, agent: str | None) -> Key:
    return "score", "agent" if agent else "run", agent or "", agent or "", name


def planted_facts(run: Run, settings: Settings) -> dict[str, str]:
    facts = dict(run.facts)
    for name, fact in settings.facts.items():
        if fact.pattern and (found := re.search(fact.pattern, payloads.text_of(run.input))):
            facts.setdefault(name, found[found.lastindex or 0])
    return facts


def _declared_facts(run: Run, settings: Settings, values: Values) -> None:
    """Whether each agent that was given a fact passed it on, and whether it lasted its number of hand-offs."""
    for name, value in planted_facts(run, settings).items():
        hops = settings.facts[name].hops if name in settings.facts else None
        for turn in run.turns:
            if turn.output is not None and _holds(turn, value):
                values.setdefault(("fact", "agent", turn.agent, turn.agent, name), value in repr(turn.output))
        passes = [handoff for handoff in run.handoffs if handoff.kind != "return"]
        if passes and len(passes) >= (hops or 1) and (payload := passes[(hops or 0) - 1].payload) is not None:
            values["fact", "run", "", "", name] = value in repr(payload)


def _holds(turn: Turn, fact: str) -> bool:
    return turn.input is not None and fact in repr(turn.input)
