"""Guards Pydantic AI: `Agent(model, name="billing", capabilities=[Guarded()])`."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Final

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import ModelRequestContext

from whobroke.guard.adapting import begin, finish, only_refusals, run_of, think
from whobroke.guard.refusals import Refused
from whobroke.guard.run import GuardedRun
from whobroke.model.run import Usage

__all__ = ["Guarded"]
_at_work: Final[ContextVar[tuple[GuardedRun, str] | None]] = ContextVar("whobroke_agent", default=None)


def _name(context: RunContext[Any]) -> str:
    return (context.agent and context.agent.name) or "agent"


@dataclass
class Guarded(AbstractCapability[Any]):
    """A refusal within a tool goes to the model as that tool's failure, unless it ends the run."""

    run: GuardedRun | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if not (run := run_of(self.run)):
            return await handler()
        callers = [outer[1]] if (outer := _at_work.get()) and outer[0] is run else None
        begin(run, _name(ctx), callers, by_tool=bool(callers))
        token = _at_work.set((run, _name(ctx)))
        try:
            return await handler()
        finally:
            _at_work.reset(token)
            if not callers:
                finish(run, _name(ctx))

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> ModelResponse:
        if run := run_of(self.run):
            think(run, _name(ctx), id(request_context))
        try:
            response: ModelResponse = await handler(request_context)
            return response
        finally:
            if run:
                run.spending.returned(id(request_context))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if run := run_of(self.run):
            with only_refusals():
                used, asked = response.usage, request_context.model.model_name
                usage = Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens)
                model = asked if asked in run.guard.prices else response.model_name or asked
                run.spending.charge_call(model, usage if used.total_tokens else None, response.provider_name)
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: dict[str, Any], handler: Any
    ) -> Any:
        try:
            if run := run_of(self.run):
                with only_refusals():
                    run.tool(call.tool_name, args, agent=_name(ctx))
            return await handler(args)
        except Refused as refusal:
            if refusal.ends_run:
                raise
            raise ToolFailed(refusal.message) from refusal
