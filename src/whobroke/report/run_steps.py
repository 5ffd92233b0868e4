"""Puts one run into words, for the terminal and for its page."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from whobroke.model.clock import iso
from whobroke.model.findings import Finding
from whobroke.model.limits import Intervention
from whobroke.model.path import Path, Step
from whobroke.model.run import Call, Handoff, Message, Run
from whobroke.model.settings import Price
from whobroke.model.text import shorten
from whobroke.pricing import call_cost
from whobroke.report import words
from whobroke.signals.cost import Totals, totals

_VERBS = {"pass": "hands to", "delegate": "delegates to", "return": "returns to"}


class Line(NamedTuple):
    number: int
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
        *(("Finding", f"{finding_words(each)} {each.control}") for each in (run.findings or [])[:20]),
        *(("Guard", f"{guard_words(each)}. {each.message}") for each in run.guards[:20]),
    ]


def steps_of(path: Path, prices: dict[str, Price], chosen: Iterable[Step] | None = None) -> list[Line]:
    return [
        Line(
            step.number,
            "" if path.is_transcript else f"{max(0, step.time - path.run.start) / 1e9:.1f} s",
            step.agent,
            "says" if path.is_transcript and step.kind == "message" else action(step),
            shorten(_detail(step, prices), 2000),
        )
        for step in (path.steps if chosen is None else chosen)
    ]


def action(step: Step) -> str:
    if step.kind in ("tool", "model"):
        return f"{'retries' if step.call and step.call.retry else 'calls'} {step.name}"
    if step.handoff:
        return f"{_VERBS[step.handoff.kind]} {step.name}"
    return {"system": "instructs", "request": "says", "failure": "fails"}.get(step.kind, "answers")


def _detail(step: Step, prices: dict[str, Price]) -> str:
    if step.kind in ("tool", "model") and step.call:
        return _outcome(step.call, prices)
    if step.handoff:
        return _passed_on(step.handoff, step.agent) + _shown(step.handoff.payload)
    return step.error or _shown(step.content)


def _outcome(call: Call, prices: dict[str, Price]) -> str:
    took = words.amount((call.end - call.start) / 1e9, "seconds") + ", " if call.end > call.start else ""
    if call.kind == "model":
        if call.error:
            return f"{took}failed: {call.error}"
        ending = f", {call.finish.replace('_', ' ')}" if call.finish else ""
        return took + words.amount(call_cost(call, prices), "usd") + ending + _replied(call.reply)
    given = "" if call.arguments is None else shorten(_shown(call.arguments), 200) + " → "
    return took + given + (f"failed: {call.error}" if call.error else _shown(call.result))


def _replied(reply: Message | None) -> str:
    if reply is None:
        return ""
    asked = f"asks for {', '.join(each.name for each in reply.requests)}" if reply.requests else ""
    return "".join(f" → {said}" for said in (shorten(reply.text, 200), asked) if said)


def guard_words(what: Intervention) -> str:
    verb = {
        "watched": "would have refused",
        "degraded": "fell back",
        "refused": "refused",
        "stopped": "stopped the run",
    }
    who = ", ".join(filter(None, (what.agent, what.tool)))
    return f"{verb.get(what.action, 'noted')}: {what.reason}" + f" ({who})" * bool(who)


def finding_words(finding: Finding) -> str:
    steps = f" ({'step' + 's' * (len(finding.steps) > 1)} {', '.join(map(str, finding.steps))})" * bool(finding.steps)
    return f"{finding.kind}{steps}: {finding.text}"


def _passed_on(handoff: Handoff, sender: str) -> str:
    """Under shared state, the fields that come from an earlier agent."""
    earlier = [f"{name} from {writer}" for name, writer in (handoff.fields or {}).items() if writer != sender]
    return f"({', '.join(earlier)}) " if earlier else ""


def _shown(payload: Any) -> str:
    if payload is None:
        return "not recorded"
    if isinstance(payload, dict) and list(payload) == ["messages"]:
        payload = payload["messages"]
    return payload if isinstance(payload, str) else json.dumps(payload, ensure_ascii=False)
