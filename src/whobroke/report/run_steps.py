"""One run in words, for the terminal and for its page."""

import json
from typing import Any, NamedTuple

from whobroke.measure.cost import Totals, call_cost, totals
from whobroke.model.clock import iso
from whobroke.model.run import Call, Handoff, Run
from whobroke.model.settings import Price
from whobroke.model.text import shorten
from whobroke.report import words

_VERBS = {"pass": "hands to", "delegate": "delegates to", "return": "returns to"}


class Step(NamedTuple):
    at: str
    agent: str
    action: str
    detail: str


def tokens(used: Totals) -> str:
    return " / ".join("unknown" if count is None else f"{count:,}" for count in (used.input_tokens, used.output_tokens))


def facts_of(run: Run, prices: dict[str, Price]) -> list[tuple[str, str | None]]:
    used, took = totals(run, prices), words.amount((run.end - run.start) / 1e9, "seconds")
    scores = (f"{s.agent or 'run'} {s.name} = {s.label if s.value is None else f'{s.value:g}'}" for s in run.scores)
    return [
        ("Workflow", run.workflow_key),
        ("Status", ": ".join(filter(None, (run.status, run.error)))),
        ("Started", f"{words.moment(iso(run.start))}, and took {took}"),
        ("Agents", " → ".join(run.agents)),
        ("Tokens in / out", f"{tokens(used)}; cost {words.amount(used.cost_usd, 'usd')}"),
        ("Conversation", run.conversation and f"{run.conversation}, turn {run.conversation_turn}"),
        ("Version", run.version),
        ("Labels", ", ".join(f"{name} = {value}" for name, value in run.labels.items())),
        ("Scores", ", ".join(scores)),
        ("Gaps", "; ".join(run.gaps)),
    ]


def steps_of(run: Run, prices: dict[str, Price]) -> list[Step]:
    steps = [
        (
            call.start,
            run.agent_of(call) or "",
            f"{'retries' if call.retry else 'calls'} {call.name}",
            _outcome(call, prices),
        )
        for call in run.calls
    ]
    for handoff in run.handoffs:
        sender, receiver = run.turns[handoff.sender], run.turns[handoff.receiver]
        time = sender.end if handoff.kind == "return" else receiver.start - 1
        detail = _passed_on(handoff, sender.agent) + _shown(handoff.payload)
        steps.append((time, sender.agent, f"{_VERBS[handoff.kind]} {receiver.agent}", detail))
    steps.sort(key=lambda step: step[0])
    return [
        Step(f"{max(0, at - run.start) / 1e9:.1f} s", agent, does, shorten(text, 2000))
        for at, agent, does, text in steps
    ]


def _outcome(call: Call, prices: dict[str, Price]) -> str:
    took = words.amount((call.end - call.start) / 1e9, "seconds")
    if call.error:
        return f"{took}, failed: {call.error}"
    return f"{took}, {_shown(call.arguments) if call.kind == 'tool' else words.amount(call_cost(call, prices), 'usd')}"


def _passed_on(handoff: Handoff, sender: str) -> str:
    """Under shared state, the fields that come from an earlier agent."""
    earlier = [f"{name} from {writer}" for name, writer in (handoff.fields or {}).items() if writer != sender]
    return f"({', '.join(earlier)}) " if earlier else ""


def _shown(payload: Any) -> str:
    if payload is None:
        return "not recorded"
    return payload if isinstance(payload, str) else json.dumps(payload, ensure_ascii=False)
