"""Tracks what a judge may still spend today, and whether it is answering at all."""

from typing import Final

from msgspec import Struct

from whobroke.evals.judge import Choice
from whobroke.model.clock import DAY, MINUTE
from whobroke.model.text import shorten

USUAL_USD: Final = 5.0
"""The cap for a day where the user has set none. It holds only for a model with a known price."""
_PAUSE: Final = 5 * MINUTE
_RECENT: Final = 20
_IN_A_ROW: Final = 3
_AT_ONCE: Final = 4


class Budget(Struct):
    """It is stored before and after every few calls, so a restart forgets nothing."""

    max_calls: int = 0
    max_usd: float | None = None
    day: int = 0
    calls: int = 0
    usd: float = 0.0
    dearest: float = 0.0
    unpriced: str = ""
    """The name of a model whose last answer had no price."""
    failures: list[str] = []
    """For each of the latest questions, why it got no answer, or "" if it got one."""
    paused_until: int = 0

    def room(self, now: int, calls_each: int = 1) -> int:
        """How many questions may be asked at once. While the cost or the judge is in doubt, they go one by one."""
        if self.day != now // DAY:
            self.day, self.calls, self.usd, self.dearest, self.unpriced = now // DAY, 0, 0.0, 0.0, ""
        if now < self.paused_until or self._cap_reached(calls_each):
            return 0
        affordable = int((self._usd_cap - self.usd) / self.dearest * (1 + 1e-9)) if self.dearest else _AT_ONCE
        doubtful = not self.calls or any(self.failures[-1:])
        return min(1 if doubtful else _AT_ONCE, (self.max_calls - self.calls) // calls_each, affordable)

    def settle(self, choice: Choice, model: str, now: int) -> None:
        """A call that failed counts against the cap too."""
        self.calls, self.usd = self.calls + choice.calls, self.usd + (choice.usd or 0)
        self.dearest, self.unpriced = max(self.dearest, choice.usd or 0), model if choice.usd is None else self.unpriced
        if choice.calls:
            # What an unreadable answer said may quote the run, and is left out.
            why = (
                ""
                if choice.answer
                else shorten(choice.reason.partition("verdict: ")[0].replace("readable ", "readable verdict"), 300)
            )
            self.failures = [*self.failures, why][-_RECENT:]
            self.paused_until = now + _PAUSE if self._is_down else 0

    @property
    def _usd_cap(self) -> float:
        return self.max_usd or USUAL_USD

    @property
    def _is_down(self) -> bool:
        return len(self.failures) >= _IN_A_ROW and all(self.failures[-_IN_A_ROW:])

    def _cap_reached(self, calls_each: int) -> str | None:
        if self.unpriced and self.max_usd:
            return (
                f"The price of {self.unpriced} is unknown, so `max_usd_per_day` cannot be kept. "
                "Add its price under [prices] in the settings, or limit it by `max_calls_per_day` alone."
            )
        resume = "It starts again at midnight UTC. To allow more, raise"
        if self.calls + calls_each > self.max_calls:
            return f"It has made all {self.max_calls:,} of today's calls. {resume} `max_calls_per_day`."
        if self.usd + self.dearest > self._usd_cap * (1 + 1e-9):
            return f"It has spent ${self.usd:.2f} of today's ${self._usd_cap:g}. {resume} `max_usd_per_day`."
        return None

    def trouble(self, now: int, calls_each: int = 1) -> str | None:
        """Why the judge has stopped, or gives too few verdicts to rely on."""
        failed = [each for each in self.failures if each]
        if self._is_down:
            return f"Its last calls all failed: {failed[-1]}. It is tried again every five minutes."
        if len(failed) >= _RECENT // 3:
            return f"Of its last {len(self.failures)} calls, {len(failed)} failed: {failed[-1]}."
        return self._cap_reached(calls_each) if self.day == now // DAY else None
