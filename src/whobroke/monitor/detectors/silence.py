"""Finds traffic that has stopped, going by what the same time of day usually brings."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import median
from typing import Final

from whobroke.model.clock import DAY, HOUR, MINUTE, moment
from whobroke.model.problem import Problem

LOOK_BACK: Final = 15 * DAY
RETIRED_AFTER: Final = 7 * DAY
"""Runs that ended longer ago than this are history, which nobody expects to go on."""
GRACE: Final = 10 * MINUTE
_MISSED_RUNS: Final = 15
_MIN_RUNS: Final = 50


def traffic_stopped(workflow: str, traffic: Sequence[tuple[int, int]], now: int, listening: int = 0) -> Problem | None:
    """`traffic` has, in order, times at which runs ended and how many. Time before `listening` is not silence."""
    times, totals = [time for time, _ in traffic], [0, *accumulate(count for _, count in traffic)]
    if totals[-1] < _MIN_RUNS or now - (start := max(times[-1], listening)) < GRACE:
        return None
    silent, known = now - start, times[-1] - times[0]

    def runs_in(low: int, high: int) -> int:
        return totals[bisect_right(times, high)] - totals[bisect_left(times, low)]

    def longest_pause(low: int, high: int) -> int:
        inside = times[bisect_left(times, low) : bisect_right(times, high)]
        return max(later - earlier for earlier, later in pairwise([low, *inside, high]))

    earlier = [days for days in range(1, LOOK_BACK // DAY) if times[0] <= start - days * DAY <= times[-1] - silent]
    # A weekend is compared with weekends. The same weekday has a say of its own, for weeks that end on other days.
    alike = [days for days in earlier if _is_weekend(now - days * DAY) == _is_weekend(now)] or earlier
    if alike:
        counts = {days: runs_in(start - days * DAY, now - days * DAY) for days in alike}
        pauses = {
            days: longest_pause(max(times[0], start - days * DAY - HOUR), min(times[-1], now - days * DAY + HOUR))
            for days in alike
        }
        weekly = [days for days in alike if not days % 7]
        expected = min(median(counts.values()), max((counts[days] for days in weekly), default=totals[-1]))
        ranked = sorted(pauses.values())  # One earlier failure is not allowed to hide the next.
        usual = max(ranked[-2 if len(ranked) >= 5 else -1], min((pauses[days] for days in weekly), default=0))
        evidence = [f"On other days, the same hours brought about {expected:,.0f} runs."]
    else:
        expected, usual = silent * totals[-1] / max(known, GRACE) / 2, longest_pause(times[0], times[-1])
        evidence = [f"At the rate before, about {2 * expected:,.0f} runs would have come."]
    if known < GRACE or expected < _MISSED_RUNS or silent < usual + GRACE + min(usual // 2, HOUR):
        return None
    # Until a weekend has been seen, or for a busy workflow a great many runs, this may be an ordinary pause.
    if not (sure := known >= 7 * DAY or totals[-1] >= 20_000):
        evidence.append(f"Only {known / HOUR:,.0f} hours of traffic are known, so this may be a usual pause.")
    return Problem(
        kind="traffic_stopped",
        key=workflow,
        title=f"No run of {workflow} has come since {moment(times[-1])}",
        evidence=evidence,
        pages=sure,
        workflows=[workflow],
        next_step="Check the application and its exporter. If the workflow is retired, acknowledge this.",
        since=times[-1],
    )


def _is_weekend(time: int) -> bool:
    return (time // DAY + 3) % 7 >= 5
