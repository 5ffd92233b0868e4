"""Times. Inside whobroke a time is a whole number of nanoseconds since 1970, in UTC."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Final

SECOND: Final = 10**9
HOUR: Final = 3600 * SECOND
DAY: Final = 24 * HOUR
LATEST: Final = 2**63 - 1
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)


def from_datetime(moment: datetime) -> int:
    """A time with no zone is taken as UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // timedelta(microseconds=1) * 1000


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time // 1000)


def parse_time(value: object) -> int:
    """Read ISO 8601, or a count since 1970 whose size tells its unit. Raises ValueError."""
    if isinstance(value, str):
        text = value.strip().upper().removesuffix("UTC").strip()
        if not (text.isdigit() and len(text) > 8):
            return from_datetime(datetime.fromisoformat(text))
        value = int(text)
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value <= LATEST:
        scale = next((10**power for power in (9, 6, 3) if value * 10**power <= LATEST), 1)
        return round(value * scale)
    raise ValueError(f"{value!r:.40} is not a time")


def iso(time: int) -> str:
    minutes, seconds = divmod(int(time) // SECOND % 3600, 60)
    return f"{_hour_of(int(time) // HOUR)}:{minutes:02}:{seconds:02}Z"


@lru_cache(maxsize=16)
def _hour_of(hour: int) -> str:
    return to_datetime(hour * HOUR).isoformat()[:13]


def next_hour(time: int) -> int:
    """The first whole hour at or after `time`."""
    return -(-time // HOUR) * HOUR
