"""Guards the OpenAI Agents SDK: `Runner.run(agent, question, hooks=GuardHooks())`."""

import json
from typing import Any

from agents import (
    Agent,
    AgentsException,
    ModelResponse,
    RunContextWrapper,
    RunHooks,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    get_current_trace,
)
from agents.models import get_default_model

from whobroke.guard.adapting import begin, finish, only_refusals, run_of, think
from whobroke.guard.refusals import Refused
from whobroke.guard.run import GuardedRun
from whobroke.guard.usage import usage_of

__all__ = ["GuardHooks", "tell_the_agent"]


class _Refused(Refused, AgentsException):
    """The SDK would wrap any other exception in one of its own."""


def _arguments(context: object) -> Any:
    text = getattr(context, "tool_arguments", None)
    try:
        return json.loads(text) if text else None
    except (ValueError, RecursionError):
        return text


def _guard_tool(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    with only_refusals(_Refused):
        try:
            if run := run_of(None):
                run.tool(data.context.tool_name, _arguments(data.context), agent=data.agent.name)
        except Refused as refusal:
            if refusal.ends_run:
                raise
            return ToolGuardrailFunctionOutput.reject_content(refusal.message)
    return ToolGuardrailFunctionOutput.allow()


tell_the_agent: ToolInputGuardrail[Any] = ToolInputGuardrail(_guard_tool, "whobroke")
"""Among a tool's `tool_input_guardrails`, it gives the model a refusal as the tool's result, and the run goes on."""


class GuardHooks(RunHooks[Any]):
    def __init__(self, run: GuardedRun | None = None, *, model: str | None = None) -> None:
        """Hooks are not told of a model that `RunConfig` sets, so give that one as `model`."""
        self._given, self._model = run, model

    async def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        if run := run_of(self._given):
            callers = [name for name, within in run.calling.values() if within is get_current_trace()][::-1]
            with only_refusals(_Refused):
                begin(run, agent.name, callers or None, by_tool=bool(callers))

    async def on_agent_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        if run := run_of(self._given):
            finish(run, agent.name)

    async def on_handoff(self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        if run := run_of(self._given):
            with only_refusals(_Refused):
                run.handoff(from_agent.name, to_agent.name)

    async def on_llm_start(self, context: RunContextWrapper[Any], agent: Agent[Any], *_: Any, **__: Any) -> None:
        if run := run_of(self._given):
            with only_refusals(_Refused):
                think(run, agent.name, id(context))

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        if run := run_of(self._given):
            with only_refusals():
                chosen: Any = self._model or agent.model or get_default_model()
                model = getattr(chosen, "model", chosen)
                usage = usage_of(response) if response.usage.total_tokens or response.usage.input_tokens else None
                run.spending.charge_call(model if isinstance(model, str) else type(model).__name__, usage)
            run.spending.returned(id(context))

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        if run := run_of(self._given):
            if tell_the_agent not in (getattr(tool, "tool_input_guardrails", None) or ()):
                with only_refusals(_Refused):
                    run.tool(tool.name, _arguments(context), agent=agent.name)
            run.calling[id(context)] = agent.name, get_current_trace()

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object) -> None:
        if run := run_of(self._given):
            run.calling.pop(id(context), None)
