"""The built-in outage rule on simulated traffic of 2,000 runs a day, each with one call, checked each minute."""

import random
from bisect import bisect_right
from statistics import quantiles

from whobroke.measure.record import CallTally, RunBrief
from whobroke.model.clock import DAY, HOUR, MINUTE
from whobroke.monitor.detectors.outage import outages


def brief(end: int, error: str | None, tool: str = "search") -> RunBrief:
    return RunBrief(str(end), "job", end, True, [CallTally("tool", tool, 1, [error] if error else [], bool(error))], {})


def traffic(rng: random.Random, start: int, stop: int, failing: float) -> list[RunBrief]:
    runs = []
    while (start := start + int(rng.expovariate(2000 / DAY))) < stop:
        runs.append(brief(start, "timed out" if rng.random() < failing else None))
    return runs


def _reported(runs: list[RunBrief], ends: list[int], now: int) -> bool:
    return bool(outages(runs[bisect_right(ends, now - DAY) : bisect_right(ends, now)], [], now))


def minutes_to_report(rng: random.Random, usual: float, failing: float, history_hours: int) -> int:
    runs = traffic(rng, DAY - history_hours * HOUR, DAY, usual) + traffic(rng, DAY, DAY + 2 * HOUR, failing)
    ends = [run.end for run in runs]
    return next((minute for minute in range(1, 120) if _reported(runs, ends, DAY + minute * MINUTE)), 120)


def false_outages(rng: random.Random, usual: float, days: int) -> int:
    """Only a minute with a failure can raise one. Those within an hour of each other count once."""
    runs = traffic(rng, DAY, (days + 1) * DAY, usual)
    ends = [run.end for run in runs]
    minutes = sorted({run.end // MINUTE + 1 for run in runs if run.tallies[0].errors})
    raised = [minute for minute in minutes if _reported(runs, ends, minute * MINUTE)]
    return sum(minute - before > 60 for before, minute in zip([0, *raised], raised, strict=False))


def main() -> None:
    rng = random.Random(2030)
    for usual, failing, hours in ((0.02, 0.5, 0), (0.02, 0.5, 24), (0.02, 1.0, 24), (0.1, 0.5, 24)):
        tenths = quantiles([minutes_to_report(rng, usual, failing, hours) for _ in range(400)], n=10)
        print(
            f"{usual:.0%} to {failing:.0%} after {hours} h: median {tenths[4]:.0f} min, nine in ten by {tenths[8]:.0f}"
        )
    for usual in (0.02, 0.05, 0.1):
        print(f"steady {usual:.0%}: {false_outages(rng, usual, 180)} false outages in 180 days")


if __name__ == "__main__":
    main()
