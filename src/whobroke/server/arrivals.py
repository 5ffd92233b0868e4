"""Remembers which traces arrived long before or after their own dates."""

import threading
from collections import OrderedDict
from typing import Final

from whobroke.model.clock import DAY
from whobroke.model.telemetry import Span, Telemetry
from whobroke.monitor.detectors.clock import AHEAD, BEHIND, Arrival

_MOST: Final = 20_000


class Arrivals:
    """It is kept in memory only. After a restart, a sender whose clock is still wrong fills it again."""

    def __init__(self) -> None:
        self._traces, self._lock, self._last = OrderedDict[str, Arrival](), threading.Lock(), 0

    def note(self, items: list[Telemetry], now: int) -> None:
        early, late = now + AHEAD, now - BEHIND
        roots = [item for item in items if type(item) is Span and not item.parent_id]
        if odd := [span for span in roots if not late <= max(span.start, span.end) <= early]:
            with self._lock:
                self._last = now
                for span in odd:
                    service = str(span.resource.get("service.name") or "a sender")[:200]
                    self._traces.setdefault(span.trace_id, Arrival(service, now, max(span.start, span.end) - now))
                while len(self._traces) > _MOST:
                    self._traces.popitem(last=False)

    def quiet_for(self, now: int) -> int:
        return now - self._last

    def copy(self, now: int) -> dict[str, Arrival]:
        """Those of the last day."""
        with self._lock:
            return {trace: arrival for trace, arrival in self._traces.items() if now - arrival.time < DAY}
