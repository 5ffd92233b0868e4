"""Cuts time into buckets."""

from typing import Final, NamedTuple

from whobroke.model.clock import HOUR

REFERENCE: Final = -1
"""The hour of a run that belongs to the baseline."""
IGNORED: Final = -2


class Timeline(NamedTuple):
    """Buckets count from `origin`. A batch is one bucket, however long it really took."""

    origin: int
    hours: int
    batch_hours: float | None = None
    width: int = HOUR
    lead_hours: float = 0.0
    """If it is not 0, the first bucket also has the runs of so many hours before it, to compare the rest with."""

    @property
    def bucket_hours(self) -> float:
        return self.batch_hours or self.width / HOUR

    def time(self, hour: float) -> int:
        return self.origin + int(hour * self.width * (self.batch_hours or 1))

    def hour(self, time: int) -> int:
        return 0 if self.batch_hours else (time - self.origin) // self.width
