"""How time is cut into buckets."""

from typing import Final, NamedTuple

from whobroke.model.clock import HOUR

REFERENCE: Final = -1
"""The hour of a run that belongs to the baseline."""
IGNORED: Final = -2


class Timeline(NamedTuple):
    """Hours count from `origin`. A batch is one such hour, however long it really took."""

    origin: int
    hours: int
    batch_hours: float | None = None

    def time(self, hour: float) -> int:
        return self.origin + int(hour * HOUR * (self.batch_hours or 1))

    def hour(self, time: int) -> int:
        return 0 if self.batch_hours else (time - self.origin) // HOUR
