"""Finds senders whose clocks are off, by comparing their runs' dates with the times at which the runs arrived."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import Final, NamedTuple

from whobroke.model.clock import DAY, HOUR, MINUTE, SECOND
from whobroke.model.problem import Problem
from whobroke.model.text import plural

AHEAD: Final = 5 * MINUTE
BEHIND: Final = 15 * MINUTE
"""A run that is dated within these of its arrival is on time."""
_SPREAD: Final = 20 * MINUTE
"""One wrong clock puts all its runs off by about the same. History that is sent in one go varies by more."""
_MIN_RUNS: Final = 5
_MOST_CLOCKS: Final = 3
"""More groups than this from one service are a history of bursts."""
_SETTLED: Final = 10 * SECOND
"""The first request of a history looks like a wrong clock until the next ones have come."""


class Arrival(NamedTuple):
    """Of a trace that was not on time."""

    service: str
    time: int
    offset: int
    """Its own end, less the time of its arrival."""


def wrong_clocks(arrivals: Mapping[str, Arrival], now: int) -> tuple[dict[str, int], list[Problem]]:
    """When each trace from a wrong clock really ended, and what to tell people of the clocks that are still wrong."""
    by_service: defaultdict[str, list[str]] = defaultdict(list)
    for trace, arrival in sorted(arrivals.items(), key=lambda each: each[1].offset):
        by_service[arrival.service].append(trace)
    ended, problems = dict[str, int](), dict[str, Problem]()
    for service, traces in by_service.items():
        offsets = [arrivals[trace].offset for trace in traces]
        cuts = [0, *(at for at in range(1, len(traces)) if offsets[at] - offsets[at - 1] > _SPREAD), len(traces)]
        for low, high in pairwise(cuts if len(cuts) <= _MOST_CLOCKS + 1 else ()):
            times = [arrivals[trace].time for trace in traces[low:high]]
            if high - low < _MIN_RUNS or offsets[high - 1] - offsets[low] > _SPREAD or now - min(times) < _SETTLED:
                continue
            ended |= {trace: min(now, arrivals[trace].time) for trace in traces[low:high]}
            if now - max(times) < HOUR:
                problems[service] = _problem(service, offsets[high - 1], high - low, min(times))
    return ended, list(problems.values())


def _problem(service: str, offset: int, runs: int, since: int) -> Problem:
    size, unit = next(
        (each for each in ((DAY, "day"), (HOUR, "hour")) if abs(offset) >= 1.5 * each[0]), (MINUTE, "minute")
    )
    length = plural(round(abs(offset) / size), unit)
    return Problem(
        kind="clock",
        key=service,
        title=f"The clock of {service} seems to be about {length} {'ahead' if offset > 0 else 'behind'}",
        evidence=[
            f"{plural(runs, 'run')} arrived about {length} {'before' if offset > 0 else 'after'} their own dates.",
            "These runs are judged by when they arrived. They are still listed under their own dates.",
        ],
        next_step="Check the clock and the time zone of that host, and whether a queue delays its traces.",
        since=since,
    )
