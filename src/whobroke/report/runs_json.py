"""Writes a run as JSON."""

from typing import Any

from whobroke.model.clock import iso
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.signals.cost import totals
from whobroke.signals.findings import findings_of


def run_json(run: Run, settings: Settings) -> dict[str, Any]:
    names = [turn.agent for turn in run.turns]
    return {
        "id": run.id,
        "trace_ids": run.trace_ids,
        "workflow": run.workflow,
        "environment": run.environment,
        "start": iso(run.start),
        "end": iso(run.end),
        "seconds": (run.end - run.start) / 1e9,
        "status": run.status,
        "error": run.error,
        "agents": run.agents,
        **totals(run, settings.prices)._asdict(),
        "models": list({call.name: None for call in run.calls if call.kind == "model"}),
        "tool_calls": [
            {"agent": run.agent_of(call), "tool": call.name, "error": call.error is not None, "retry": call.retry}
            for call in run.calls
            if call.kind == "tool"
        ],
        "retries": sum([call.retry for call in run.calls]),
        "handoffs": [
            {
                "sender": names[each.sender],
                "receiver": names[each.receiver],
                "kind": each.kind,
                "payload": each.payload,
                "field_senders": each.fields,
            }
            for each in run.handoffs
        ],
        "version": run.version,
        "agent_versions": {turn.agent: turn.setup.version for turn in run.turns if turn.setup and turn.setup.version},
        "conversation": run.conversation,
        "turn": run.conversation_turn,
        "labels": run.labels,
        "attributes": run.attributes,
        "scores": [
            {"name": each.name, "value": each.value, "label": each.label, "agent": each.agent}
            | {name: text for name in ("comment", "by") if (text := getattr(each, name))}
            for each in run.scores
        ],
        "findings": findings_of(run, settings),
        "guards": [
            {name: getattr(each, name) for name in ("action", "reason", "message", "agent", "tool")}
            for each in run.guards
        ],
        "spans": run.spans,
        "gaps": run.gaps,
    }
