"""Guards LangGraph: `graph.invoke(state, {"callbacks": [GuardCallbacks()]})`.

An agent is a named `create_agent`, or else a node, once it calls a model. Its sender is whoever did so in the latest
earlier step of its graph, or else the agent from within which it was called.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult

from whobroke.guard.adapting import begin, finish, only_refusals, run_of, think
from whobroke.guard.refusals import Refused
from whobroke.guard.run import GuardedRun
from whobroke.guard.usage import usage_of
from whobroke.model.names import is_plumbing

__all__ = ["GuardCallbacks"]


@dataclass(eq=False)
class _Scope:
    """A graph, a node, a chain, a tool call or a model call that is under way."""

    run: GuardedRun
    outer: "_Scope | None"
    agent: str | None = None
    """The name under which model calls within it are made, if it gives one."""
    is_named: bool = False
    step: int | None = None
    begun: bool = False
    caller: str | None = None
    """For a tool call, its agent."""
    workers: dict[int, dict[str, None]] = field(default_factory=dict)
    """In a graph, the agents that worked in each step."""
    model: str | None = None
    provider: str | None = None

    def outwards(self) -> "list[_Scope]":
        found = [self]
        while found[-1].outer:
            found.append(found[-1].outer)
        return found

    def before(self) -> list[str]:
        """For a node, the agents of its graph's latest earlier step."""
        steps = self.outer.workers if self.outer and self.step is not None else {}
        return next((list(names) for step, names in reversed(steps.items()) if step < (self.step or 0)), [])


class GuardCallbacks(BaseCallbackHandler):
    raise_error = True
    run_inline = True

    def __init__(self, run: GuardedRun | None = None) -> None:
        self._given, self._scopes = run, dict[UUID, _Scope]()

    def _open(self, run_id: UUID, parent: UUID | None) -> _Scope | None:
        outer = self._scopes.get(parent) if parent else None
        run = outer.run if outer else run_of(self._given)
        return self._scopes.setdefault(run_id, _Scope(run, outer)) if run else None

    @only_refusals()
    def _close(self, _: Any = None, *, run_id: UUID, **__: Any) -> None:
        if scope := self._scopes.pop(run_id, None):
            scope.run.spending.returned(run_id)
            if not scope.outer:
                last = [scope.agent or ""] if scope.begun else next(reversed(scope.workers.values()), {})
                for agent in last:
                    finish(scope.run, agent)

    on_chain_end = on_chain_error = on_tool_end = on_tool_error = on_llm_error = _close  # type: ignore[assignment]
    on_retriever_end = on_retriever_error = _close  # type: ignore[assignment]

    def on_retriever_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **__: Any) -> None:
        self._open(run_id, parent_run_id)

    @only_refusals()
    def on_chain_start(
        self,
        serialized: Any,
        inputs: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **more: Any,
    ) -> None:
        if scope := self._open(run_id, parent_run_id):
            name, known = more.get("name"), metadata or {}
            around = next((each for each in scope.outwards() if each.agent), None)
            if name and any(tag.startswith("graph:step:") for tag in tags or ()):
                scope.step = known.get("langgraph_step", 0)
                own_node = around and around.is_named and around is scope.outer
                scope.agent = None if own_node or (around and is_plumbing(name)) else name
            elif name and name == known.get("lc_agent_name"):
                scope.agent, scope.is_named = name, True

    @only_refusals()
    def on_chat_model_start(
        self,
        serialized: Any,
        messages: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: dict[str, Any] | None = None,
        **__: Any,
    ) -> None:
        if scope := self._open(run_id, parent_run_id):
            scope.model, scope.provider = ((metadata or {}).get(key) for key in ("ls_model_name", "ls_provider"))
            try:
                with scope.run.ledger.lock:
                    think(scope.run, _begun(scope), run_id)
            except Refused:
                del self._scopes[run_id]
                raise

    on_llm_start = on_chat_model_start  # type: ignore[assignment]

    @only_refusals()
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if scope := self._scopes.get(run_id):
            message = next((getattr(each[0], "message", None) for each in response.generations if each), None)
            usage = usage_of(message) or usage_of({"usage": (response.llm_output or {}).get("token_usage")})
            served = None if scope.model in scope.run.guard.prices else getattr(message, "response_metadata", {})
            scope.run.spending.charge_call((served or {}).get("model_name") or scope.model, usage, scope.provider)
            self._close(run_id=run_id)

    @only_refusals()
    def on_tool_start(
        self,
        serialized: Mapping[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        inputs: dict[str, Any] | None = None,
        **_: Any,
    ) -> None:
        if scope := self._open(run_id, parent_run_id):
            try:
                with scope.run.ledger.lock:
                    agent = scope.caller = _caller(scope)
                scope.run.tool(serialized.get("name", ""), input_str if inputs is None else inputs, agent=agent)
            except Refused:
                del self._scopes[run_id]
                raise


def _begun(call: _Scope) -> str | None:
    """The agent that makes this model call. Its first is the hand-off to it."""
    scopes = call.outwards()
    turn = next((each for each in scopes if each.agent), None)
    if turn is None or not turn.agent or turn.begun:
        return turn.agent if turn else None
    around = scopes[scopes.index(turn) :]
    within = next((each for each in around if each.begun or each.caller), None)
    inner = around[: around.index(within)] if within else around
    nodes = [each for each in inner if each.step is not None and not (each.outer and each.outer.begun)]
    if earlier := next(filter(None, (each.before() for each in nodes)), None):
        begin(call.run, turn.agent, earlier)
    else:
        callers = [within.caller or within.agent or ""] if within else None
        begin(call.run, turn.agent, callers, by_tool=bool(within))
    turn.begun = True
    for node in nodes:
        if node.outer:
            node.outer.workers.setdefault(node.step or 0, {})[turn.agent] = None
    return turn.agent


def _caller(call: _Scope) -> str:
    """A node that only runs tools does so for the agent before it."""
    turn = next((each for each in call.outwards() if each.agent), None)
    if turn is None or not turn.agent:
        return "agent"
    return next(iter(turn.before()), turn.agent) if "tool" in turn.agent.lower() and not turn.begun else turn.agent
