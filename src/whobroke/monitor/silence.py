"""Traffic that has stopped, by the clock."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Final

from whobroke.model.case import Sighting
from whobroke.model.clock import DAY, HOUR, MINUTE, iso
from whobroke.monitor.baseline import MIN_RUNS

_GRACE: Final = 10 * MINUTE
_MISSED_RUNS: Final = 30


def traffic_stopped(workflow: str, endings: Sequence[tuple[int, bool]], now: int, listening: int) -> Sighting | None:
    """`endings` has the latest first. Old history is not expected to go on, and our own downtime is not silence."""
    if len(endings) < MIN_RUNS or not endings[0][1]:
        return None
    ends = [end for end, _ in endings if end > endings[0][0] - 14 * DAY]
    known, silent = ends[0] - ends[-1], now - max(ends[0], listening)
    longest = max((later - earlier for later, earlier in pairwise(ends)), default=0)
    if known < _GRACE or silent < 1.5 * longest + _GRACE or (expected := silent * len(ends) / known) < _MISSED_RUNS:
        return None
    evidence = [
        f"About {expected:,.0f} runs were expected. The longest pause before was {longest / MINUTE:,.0f} minutes."
    ]
    # Until a weekend has been seen, or for a busy workflow a great many runs, this may be an ordinary pause.
    sure = known >= 7 * DAY or len(ends) >= 20_000
    if not sure:
        evidence.append(f"Only {known / HOUR:,.0f} hours of traffic are known, so this may be a usual pause.")
    return Sighting(
        kind="traffic_stopped",
        key=workflow,
        title=f"No run of {workflow} has come since {iso(ends[0])}",
        evidence=evidence,
        pages=sure,
        workflows=[workflow],
        next_step="Check the application and its exporter. If the workflow is retired, acknowledge this.",
        since=ends[0],
    )
