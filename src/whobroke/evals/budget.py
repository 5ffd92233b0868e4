"""Keeps an evaluation under its spending cap.

A trial's cost is known only when it ends, so each one under way is counted at the dearest yet.
"""

import asyncio

from whobroke.evals.results import Trial


class SpendingLimit:
    def __init__(self, cap: float | None, spent: float = 0.0) -> None:
        self.cap, self.spent = cap, spent
        self.stopped: str | None = None
        self._dearest: dict[str, float] = {}
        self._under_way: list[str] = []
        self._changed = asyncio.Event()

    async def admit(self, kind: str) -> bool:
        """The first trial of its kind goes alone."""
        while self.cap is not None and not self.stopped:
            kinds = [*self._under_way, kind]
            known = all(each in self._dearest for each in kinds)
            fits = self.spent + sum(self._dearest.get(each, 0) for each in kinds) <= self.cap * (1 + 1e-9)
            if fits and self.spent < self.cap and (known or not self._under_way):
                self._under_way.append(kind)
                break
            if self._under_way:
                self._changed.clear()
                await self._changed.wait()
            else:
                self.stopped = f"another trial could have passed the cap of ${self.cap:g}"
        return not self.stopped

    def settle(self, kind: str, trial: Trial, before: float = 0.0) -> None:
        self.spent += trial.spent - before
        if self.cap is not None:
            self._under_way.remove(kind)
            self._dearest[kind] = max(self._dearest.get(kind, 0), trial.spent - before)
            if trial.unpriced:
                self.stopped = (
                    f"the cap cannot be kept, since the cost of {trial.unpriced[0]} is unknown; "
                    "give its price under [prices] in the settings"
                )
            self._changed.set()
