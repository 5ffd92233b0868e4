"""Limits what a run spends, and reserves a share for each launch."""

import logging
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar, Token
from functools import lru_cache
from typing import Final, Self

from whobroke.guard.budget import Account, Dollars, Share, exact
from whobroke.guard.ledger import Ledger
from whobroke.guard.policy import Policy
from whobroke.guard.refusals import shown
from whobroke.model.run import Call, Usage
from whobroke.pricing import call_cost
from whobroke.tracing import harmless

MOST_TRIES: Final = 5
"""Model calls in a row that may each follow a refusal. Past it, the agents are taken to be stuck."""
_launch: Final[ContextVar["Launch | None"]] = ContextVar("whobroke_launch", default=None)
_log: Final = logging.getLogger("whobroke")


class Launch:
    """A fan-out's share of the budget. What is charged within its `with` block comes out of that share."""

    def __init__(self, spending: "Spending", count: int, money: Share, tokens: Share, agent: str | None) -> None:
        self._spending, self.count, self.shares, self.agent = spending, count, (money, tokens), agent
        self._token: Token[Launch | None] | None = None

    def __enter__(self) -> Self:
        self._token = _launch.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError, RuntimeError):  # It was entered in another task.
            if self._token:
                _launch.reset(self._token)
        self.settle()

    def settle(self, usd: Dollars | None = None, tokens: int | None = None) -> None:
        """Free what is left. Give what the children cost in all if their calls were not charged one by one.

        With neither, they are taken to have cost their price, since a cost that is unknown is not zero.
        """
        self._spending.settle(self, None if usd is None else exact(usd), None if tokens is None else whole(tokens))


class Spending:
    def __init__(self, guard: Policy, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._guard, self._ledger, self._clock = guard, ledger, clock
        self.money = Account(guard.budget, is_money=True)
        self.tokens = Account(guard.limits.budget_tokens, is_money=False)
        self._capped = [each for each in (self.money, self.tokens) if each.cap is not None]
        self._seconds = guard.limits.budget_seconds
        self._deadline = None if self._seconds is None else clock() + self._seconds
        self._open: list[Launch] = []
        self._under_way: set[Hashable] = set()
        self._tries = self.unpriced = 0

    def check_time(self, agent: str | None) -> None:
        self._ledger.check()
        if self._deadline is not None and self._clock() >= self._deadline:
            message = f"This run has had the {self._seconds:g} seconds that it may take, and is stopped."
            self._ledger.refuse("out_of_time", message, agent, ends_run=True)

    def admit(self, agent: str | None, ticket: Hashable = None) -> None:
        """Before a model call. With a `ticket`, the call counts as under way until `returned`."""
        ledger = self._ledger
        with ledger.lock:
            self.check_time(agent)
            self._under_way.discard(ticket)
            for account in self._capped:
                if account.is_used_up():
                    spent, cap = map(account.words, (account.spent, account.cap or 0))
                    message = f"This run has spent {spent} of the {cap} that it may, and is stopped."
                    ledger.refuse("over_budget", message, agent, ends_run=True)
                elif self._under_way and account.is_used_up(len(self._under_way)):
                    ledger.refuse(
                        "over_budget", "The calls under way will use up the rest of this run's budget.", agent
                    )
            ledger.just_refused, self._tries = False, (self._tries + 1) * ledger.just_refused
            if self._tries > MOST_TRIES and not ledger.watch_only:
                message = f"Each of the last {self._tries} model calls has led to a refusal, so this run is stopped."
                ledger.refuse("kept_trying", message, agent, ends_run=True)
            if ticket is not None:
                self._under_way.add(ticket)

    def returned(self, ticket: Hashable) -> None:
        self._under_way.discard(ticket)

    def charge_call(self, model: str | None, usage: Usage | None, provider: str | None = None) -> None:
        """What has no price cannot be held to a budget in money. That is said, and never counted as free."""
        cost = None
        with harmless():
            if usage and model:
                call = Call("model", model, -1, time.time_ns(), 0, usage=usage, provider=provider)
                cost = call_cost(call, self._guard.prices)
        self.charge(exact(cost or 0), (usage.input or 0) + (usage.output or 0) if usage else 0)
        if cost is None:
            with self._ledger.lock:
                self.unpriced += 1
            if self.money in self._capped or (usage is None and self._capped):
                lack = "has no known price" if usage else "reported no usage"
                message = f"The model {shown(model or 'of a call')} {lack}, so the budget does not see its cost."
                self._ledger.note("unpriced", "unpriced", message)
                _warn_once(message)

    def charge(self, money: int, tokens: int) -> None:
        """A thread does not inherit the launch that it was started in, so a run's only open launch takes it."""
        with self._ledger.lock:
            launch = _launch.get()
            launch = launch if launch in self._open else self._open[0] if len(self._open) == 1 else None
            shares = launch.shares if launch else (None, None)
            self.money.charge(money, shares[0])
            self.tokens.charge(tokens, shares[1])

    def launch(self, count: int, money_each: int, tokens_each: int, agent: str | None) -> Launch:
        with self._ledger.lock:
            self.check_time(agent)
            for account, each in ((self.money, money_each), (self.tokens, tokens_each)):
                if not account.fits(count * each):
                    room = f"There is room for {account.free // each:,}." if each else "There is no room."
                    message = f"To launch {count:,} at {account.words(each)} each would take "
                    message += f"{account.words(count * each)}, and {account.words(account.free)} is left. {room}"
                    self._ledger.refuse("over_budget", message, agent)
            shares = self.money.reserve(count * money_each), self.tokens.reserve(count * tokens_each)
            self._open.append(started := Launch(self, count, *shares, agent))
            return started

    def settle(self, launch: Launch, money: int | None, tokens: int | None) -> None:
        with self._ledger.lock:
            if launch not in self._open:
                return
            self._open.remove(launch)
            for account, share, total in zip((self.money, self.tokens), launch.shares, (money, tokens), strict=True):
                priced = share.reserved
                account.settle(share, cost := max(share.spent, (share.spent or priced) if total is None else total))
                if account.is_overdrawn and cost:
                    priced_at, took, spent, cap = map(account.words, (priced, cost, account.spent, account.cap or 0))
                    message = f"A launch of {launch.count:,} that was priced at {priced_at} cost {took}, "
                    message += f"and the run spent {spent} against its cap of {cap}."
                    self._ledger.note("over_cap", "over_cap", message, launch.agent)

    def end(self) -> None:
        for launch in list(self._open):
            self.settle(launch, None, None)


def whole(count: int) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__") or count < 0:
        raise ValueError(f"{count!r} is not a count: give a whole number, 0 or more")
    return int(count)


@lru_cache(maxsize=100)
def _warn_once(message: str) -> None:
    _log.warning("%s Give the Guard `prices`, and have streams report their usage.", message)
