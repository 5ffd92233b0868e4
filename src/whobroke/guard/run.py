"""Defines one guarded run, as its application sees it. Its threads and tasks share it."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar, Token
from decimal import Decimal
from typing import Any, Final, Self, TypeVar, cast

from opentelemetry import trace

from whobroke.guard.board import Board
from whobroke.guard.budget import Dollars, dollars, exact
from whobroke.guard.ledger import Ledger
from whobroke.guard.policy import Policy
from whobroke.guard.refusals import Refused, shown
from whobroke.guard.spending import Launch, Spending, whole
from whobroke.guard.traffic import Traffic
from whobroke.guard.typed import fit
from whobroke.guard.usage import model_of, usage_of
from whobroke.model.limits import WRAPPER
from whobroke.model.text import listing, plural
from whobroke.tracing import current_span, harmless

T = TypeVar("T")
_NONE: Final[Any] = object()
_current: Final[ContextVar["GuardedRun | None"]] = ContextVar("whobroke_run", default=None)


def current_run() -> "GuardedRun | None":
    """That of the `with` block around this code. A task inherits it, and a plain thread does not."""
    return _current.get()


class GuardedRun:
    def __init__(self, guard: Policy, name: str | None, clock: Callable[[], float]) -> None:
        self.guard, self._name = guard, name
        self.ledger = Ledger(watch_only=guard.limits.watch_only)
        self.traffic, self.spending = Traffic(guard, self.ledger), Spending(guard, self.ledger, clock)
        self.finished: dict[str, None] = {}
        """The agents that a framework has run to their end, the latest last."""
        self.calling: dict[int, tuple[str, object]] = {}
        """Who waits for a tool, and in which invocation, where a framework does not say who has called an agent."""
        self.dropped_keys = 0
        self._board: Board | None = None
        self._token: Token[GuardedRun | None] | None = None
        self._own_span: AbstractContextManager[object] | None = None

    def __enter__(self) -> Self:
        """Refusals need a span, so with none around it the run gets one."""
        if self._token:
            raise RuntimeError("A run is for one job. Call `guard.run()` for each.")
        self._token = _current.set(self)
        with harmless():
            span = current_span()
            if self._name or not span.get_span_context().is_valid:
                marks = {} if self._name else {WRAPPER: True}
                parent = trace.set_span_in_context(span)
                span = trace.get_tracer("whobroke").start_span(self._name or "guarded run", parent, attributes=marks)
                self._own_span = trace.use_span(span, end_on_exit=True)
                self._own_span.__enter__()
            self.ledger.span = span
        return self

    def __exit__(self, *raised: Any) -> None:
        """It raises nothing of its own. Work that outlives the block is refused."""
        with self.ledger.lock:
            self.spending.end()
            self.ledger.has_ended = True
        self.traffic.end()
        with suppress(ValueError, RuntimeError):  # It was entered in another task.
            if self._token:
                _current.reset(self._token)
        with harmless():
            if self._own_span:
                self._own_span.__exit__(*raised)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *raised: Any) -> None:
        self.__exit__(*raised)

    def handoff(self, sender: str, receiver: str, payload: Any = _NONE, *, schema: type | None = None) -> Any:
        """Before work passes on. Returns the payload to pass: under a schema, with only the keys that it knows."""
        self.spending.check_time(sender)
        if payload is _NONE:
            return self.traffic.hand_off(sender, receiver)
        dropped: list[str] = []
        if (shape := schema or self.guard.schemas.get((sender, receiver))) and self.guard.allows(sender, receiver):
            fitted = fit(payload, shape)
            if fitted.problem:
                message = f"What {shown(sender)} hands to {shown(receiver)} does not fit: {fitted.problem:.500}."
                self.ledger.refuse("bad_handoff", message, sender)
            payload, dropped = payload if self.ledger.watch_only else fitted.value, fitted.dropped
        self.traffic.hand_off(sender, receiver)
        if dropped:
            keys = f"{plural(len(dropped), 'key')} that {shown(receiver)} does not know"
            message = f"{shown(sender)} sent {keys}: {listing([f'`{shown(key)}`' for key in dropped])}."
            with self.ledger.lock:
                self.dropped_keys += len(dropped)
                self.ledger.note("dropped", "unknown_keys", message, sender)
        return payload

    def tool(self, name: str, arguments: Any = None, *, agent: str) -> None:
        """Before a tool is called. One that is listed under `writes` also claims its record."""
        self.spending.check_time(agent)
        self.traffic.call_tool(name, arguments, agent)

    def write(self, record: str, *, agent: str) -> None:
        """Before a record is changed. A stopped run may still tidy up what it owns."""
        if self.ledger.has_ended:
            self.ledger.check()
        self.traffic.write(str(record), agent)

    def launch(
        self, count: int, *, usd_each: Dollars | None = None, tokens_each: int = 0, agent: str | None = None
    ) -> Launch:
        """Before a fan-out. A refusal reserves nothing, so a smaller launch may follow."""
        if usd_each is None and self.guard.budget is not None and not tokens_each:
            raise ValueError("A launch needs its price: give `usd_each`.")
        return self.spending.launch(whole(count), exact(usd_each or 0), whole(tokens_each), agent)

    def check(self) -> None:
        """Before a model call."""
        self.spending.admit(None)

    def charge(
        self, response: Any = None, *, model: str | None = None, usd: Dollars | None = None, tokens: int = 0
    ) -> None:
        """After a model call: its response, or what it cost. This never refuses, since the money is gone."""
        usage = None
        if response is not None:
            with harmless():
                usage, model = usage_of(response), model or model_of(response)
        if usd is not None or response is None:
            counted = (usage.input or 0) + (usage.output or 0) if usage else 0
            self.spending.charge(exact(usd or 0), whole(tokens) or counted)
        else:
            self.spending.charge_call(model, usage)

    def call(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """`check`, the model call, and `charge`. If the function is async, await the result."""
        self.spending.admit(None, ticket := object())
        asked = kwargs.get("model") or kwargs.get("modelId")

        def charged(response: Any) -> Any:
            served = None if asked in self.guard.prices else model_of(response)
            self.charge(() if response is None else response, model=served or (asked and str(asked)))
            return response

        async def awaited(pending: Awaitable[Any]) -> Any:
            try:
                return charged(await pending)
            finally:
                self.spending.returned(ticket)

        waits = False
        try:
            result = function(*args, **kwargs)
            waits = inspect.isawaitable(result)
            return cast(T, awaited(cast(Awaitable[Any], result)) if waits else charged(result))
        finally:
            if not waits:
                self.spending.returned(ticket)

    @property
    def board(self) -> Board:
        with self.ledger.lock:
            self._board = self._board or Board(self.guard.limits.board, self.ledger.refuse, self.ledger.span)
            return self._board

    @property
    def hops(self) -> int:
        return self.traffic.hops

    @property
    def spent_usd(self) -> Decimal:
        return dollars(self.spending.money.spent)

    @property
    def reserved_usd(self) -> Decimal:
        return dollars(self.spending.money.held)

    @property
    def spent_tokens(self) -> int:
        return self.spending.tokens.spent

    @property
    def unpriced_calls(self) -> int:
        return self.spending.unpriced

    @property
    def refusals(self) -> list[Refused]:
        return list(self.ledger.refusals)

    @property
    def stopped(self) -> Refused | None:
        return self.ledger.stop
