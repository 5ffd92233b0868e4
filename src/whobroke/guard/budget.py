"""Counts one run's money and tokens. Money is counted in whole millionths of a microdollar, so that sums are exact.

Nothing here is locked or refuses: the run does both.
"""

from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Final, TypeAlias

Dollars: TypeAlias = float | Decimal | str
_PER_DOLLAR: Final = 10**12


@lru_cache(maxsize=1024)
def exact(usd: Dollars) -> int:
    """A float counts as the decimal that it is written as."""
    try:
        if (amount := Decimal(str(usd))).is_finite() and amount >= 0:
            return round(amount * _PER_DOLLAR)
    except InvalidOperation:
        pass
    raise ValueError(f"{usd!r} is not an amount of money: give a number of dollars, 0 or more")


def dollars(amount: int) -> Decimal:
    return Decimal(amount) / _PER_DOLLAR


class Share:
    """What a launch has reserved of one account, and how much it has spent."""

    __slots__ = ("reserved", "spent")

    def __init__(self, reserved: int) -> None:
        self.reserved, self.spent = reserved, 0

    @property
    def held(self) -> int:
        return max(0, self.reserved - self.spent)


class Account:
    def __init__(self, cap: int | None, *, is_money: bool) -> None:
        self.cap, self._is_money = cap, is_money
        self.spent = self.held = self._charges = 0

    def words(self, amount: int) -> str:
        return f"${dollars(amount).quantize(Decimal('1e-8')).normalize():f}" if self._is_money else f"{amount:,} tokens"

    @property
    def free(self) -> int:
        return max(0, (self.cap or 0) - self.spent - self.held)

    def fits(self, amount: int) -> bool:
        return self.cap is None or self.spent + self.held + amount <= self.cap

    def is_used_up(self, calls_under_way: int = 0) -> bool:
        """Each call that has not come back is taken to cost what the others have on average."""
        expected = calls_under_way and self._charges and calls_under_way * self.spent // self._charges
        return self.cap is not None and self.spent + expected >= self.cap

    @property
    def is_overdrawn(self) -> bool:
        return self.cap is not None and self.spent > self.cap

    def reserve(self, amount: int) -> Share:
        self.held += amount
        return Share(amount)

    def charge(self, amount: int, share: Share | None) -> None:
        self.spent, self._charges = self.spent + amount, self._charges + 1
        if share:
            self.held -= min(amount, share.held)
            share.spent += amount

    def settle(self, share: Share, total: int) -> None:
        """What was charged to the share already is part of `total`."""
        self.held -= share.held
        self.spent += total - share.spent
        share.reserved = 0
