"""Records what a run's guard has refused, and whether it has stopped the run."""

import threading
from typing import Final

from opentelemetry import trace

from whobroke.guard.refusals import Refused, record
from whobroke.model.limits import Action

_MOST_NOTES: Final = 50
"""The SDK keeps 128 events on a span, and drops the oldest."""
_MOST_REFUSALS: Final = 1000


class Ledger:
    def __init__(self, *, watch_only: bool) -> None:
        self.lock = threading.RLock()
        """The one lock of the run. It is never held while waiting for anything."""
        self.watch_only = watch_only
        self.span: trace.Span = trace.INVALID_SPAN
        self.stop: Refused | None = None
        self.refusals: list[Refused] = []
        self.just_refused = self.has_ended = False
        self._noted: set[tuple[str, str, str | None]] = set()

    def check(self) -> None:
        """Once stopped, a run stays stopped, whoever has caught the refusal."""
        if (self.stop or self.has_ended) and not self.watch_only:
            raise Refused(*self.stop.args) if self.stop else Refused("run_ended", "This run has ended.", True)

    def refuse(self, reason: str, message: str, agent: str | None = None, *, ends_run: bool = False) -> None:
        """It returns only if the guard is just watching."""
        with self.lock:
            if not (ends_run and self.stop):
                refusal, self.just_refused = Refused(reason, message, ends_run), True
                self.stop = refusal if ends_run else self.stop
                self.refusals += [refusal] * (len(self.refusals) < _MOST_REFUSALS)
                self.note(
                    "watched" if self.watch_only else "stopped" if ends_run else "refused", reason, message, agent
                )
        if not self.watch_only:
            raise Refused(reason, message, ends_run)

    def note(self, action: Action, reason: str, message: str, agent: str | None = None) -> None:
        """Each thing is recorded once in a run, and each reason however much came before it."""
        key, kind = (reason, message, agent), (reason, action, "")
        with self.lock:
            if key not in self._noted and (len(self._noted) < _MOST_NOTES or kind not in self._noted):
                self._noted.update((key, kind))
                record(action, reason, message, agent, self.span)
