"""Runs, for the terminal."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType

from whobroke.measure.cost import Totals, call_cost, totals
from whobroke.model.clock import iso
from whobroke.model.run import Handoff, Run
from whobroke.model.settings import Price
from whobroke.model.text import plural, shorten
from whobroke.report import words
from whobroke.report.terminal import fields, lines, safe, table


def run_table(runs: Sequence[Run], prices: dict[str, Price]) -> RenderableType:
    def row(run: Run) -> tuple[object, ...]:
        used = totals(run, prices)
        status = safe(run.status + " (gap)" * bool(run.gaps), {"error": "red", "paused": "yellow"}.get(run.status, ""))
        path = shorten(" → ".join(run.agents), 100) or "no agent names"
        return (
            run.id[:12],
            iso(run.start)[:19].replace("T", " "),
            status,
            path,
            _tokens(used),
            words.amount(used.cost_usd, "usd"),
        )

    return table(["=Run", "=Start (UTC)", "=Status", "Agents", ">Tokens in / out", ">Cost"], map(row, runs))


def _tokens(used: Totals) -> str:
    return " / ".join("unknown" if count is None else f"{count:,}" for count in (used.input_tokens, used.output_tokens))


def run_detail(run: Run, prices: dict[str, Price]) -> Iterator[RenderableType]:
    used = totals(run, prices)
    yield safe(f"Run {run.id}", "bold")
    yield fields(
        [
            ("Workflow", run.workflow + (f" ({run.environment})" if run.environment else "")),
            ("Status", ": ".join(filter(None, (run.status, run.error)))),
            (
                "Started",
                f"{words.moment(iso(run.start))}, and took {words.amount((run.end - run.start) / 1e9, 'seconds')}",
            ),
            ("Agents", " → ".join(run.agents)),
            ("Tokens in / out", f"{_tokens(used)}; cost {words.amount(used.cost_usd, 'usd')}"),
            ("Conversation", run.conversation and f"{run.conversation}, turn {run.conversation_turn}"),
            ("Version", run.version),
            ("Labels", ", ".join(f"{name} = {value}" for name, value in run.labels.items())),
            (
                "Scores",
                ", ".join(
                    f"{s.agent or 'run'} {s.name} = {s.label if s.value is None else f'{s.value:g}'}"
                    for s in run.scores
                ),
            ),
            ("Gaps", lines(map(safe, run.gaps))),
        ]
    )
    steps: list[tuple[int, str, str, str]] = []
    for call in run.calls:
        took = words.amount((call.end - call.start) / 1e9, "seconds")
        outcome = (
            f"failed: {call.error}"
            if call.error
            else _shown(call.arguments)
            if call.kind == "tool"
            else words.amount(call_cost(call, prices), "usd")
        )
        steps.append(
            (
                call.start,
                run.agent_of(call) or "",
                f"{'retries' if call.retry else 'calls'} {call.name}",
                f"{took}, {outcome}",
            )
        )
    for handoff in run.handoffs:
        sender, receiver = run.turns[handoff.sender], run.turns[handoff.receiver]
        verb = {"pass": "hands to", "delegate": "delegates to", "return": "returns to"}[handoff.kind]
        steps.append(
            (
                sender.end if handoff.kind == "return" else receiver.start - 1,
                sender.agent,
                f"{verb} {receiver.agent}",
                _passed_on(handoff, sender.agent) + _shown(handoff.payload),
            )
        )
    steps.sort(key=lambda step: step[0])
    yield ""
    yield table(
        [">At", "Agent", "Step", "Detail"],
        (
            (f"{max(0, time - run.start) / 1e9:.1f} s", *rest[:2], safe(rest[2], width=400))
            for time, *rest in steps[:200]
        ),
    )
    if len(steps) > 200:
        yield safe(f"  and {plural(len(steps) - 200, 'more step')}")


def _passed_on(handoff: Handoff, sender: str) -> str:
    """Under shared state, the fields that come from an earlier agent."""
    earlier = [f"{name} from {writer}" for name, writer in (handoff.fields or {}).items() if writer != sender]
    return f"({', '.join(earlier)}) " if earlier else ""


def _shown(payload: Any) -> str:
    return (
        "not recorded"
        if payload is None
        else payload
        if isinstance(payload, str)
        else json.dumps(payload, ensure_ascii=False)
    )
