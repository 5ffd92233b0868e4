"""Reads and writes times. Inside whobroke a time is a whole number of nanoseconds since 1970, in UTC."""

import re
import time as system_clock
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Final

SECOND: Final = 10**9
MINUTE: Final = 60 * SECOND
HOUR: Final = 60 * MINUTE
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


def last_whole_hour(now: int) -> int:
    """The last hour that is over. Runs that ended just before it get a minute to arrive."""
    return (now - MINUTE) // HOUR * HOUR


def time_argument(given: object) -> int:
    """A time that a person typed. The ValueError says how to write one."""
    try:
        if 0 < (parsed := parse_time(given)) <= LATEST:
            return parsed
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{given!r:.60} is not a time. Write 2030-01-31 or 2030-01-31T14:00Z; with no zone it is UTC.")


def parse_duration(text: str) -> int:
    found = re.fullmatch(
        r"(\d{1,4}(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)", text.strip().lower()
    )
    if not found:
        raise ValueError(f"{text!r:.60} is not a length of time. Write 30m, 4h or 2d.")
    return int(float(found[1]) * {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}[found[2][0]])


def time_or_age(given: str) -> int:
    """As `time_argument`, or a length of time that counts back from now."""
    for read in (lambda text: max(1, system_clock.time_ns() - parse_duration(text)), time_argument):
        with suppress(ValueError):
            return read(given)
    raise ValueError(f"{given!r:.60} is not a time. Write 14d, 36h, 2030-01-31 or 2030-01-31T14:00Z.")


def retry_pause(retry_after: str, now: int) -> int:
    """What a Retry-After header asks for, in seconds or as a date, but an hour at most."""
    from email.utils import parsedate_to_datetime

    try:
        if re.fullmatch(r"\d{1,12}(?:\.\d+)?", retry_after):
            return min(int(float(retry_after) * SECOND), HOUR)
        return max(0, min(from_datetime(parsedate_to_datetime(retry_after)) - now, HOUR))
    except ValueError:
        return 0


def decision_time(end_of_runs: int | None, clock: int) -> int:
    """When "now" is for a decision: by the clock if the runs are recent, and else where they end."""
    recent = -DAY < clock - (end_of_runs or clock) < 3 * DAY
    return (clock if recent or end_of_runs is None else end_of_runs) // SECOND * SECOND


def moment(time: int) -> str:
    """To the minute, for a sentence."""
    return f"{iso(time)[:16].replace('T', ' ')} UTC"
