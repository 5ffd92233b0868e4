"""Draws a metric over time, and a distribution of times."""

from collections.abc import Sequence
from math import ceil, floor, log, log10
from typing import Final, NamedTuple

from whobroke.model.clock import DAY, HOUR, iso, parse_time, to_datetime
from whobroke.model.profile import Histogram
from whobroke.model.verdict import ChangeSeen, Chart, IncidentReport
from whobroke.report.words import amount

SIZE: Final = (400, 178)
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, SIZE[0] - 10, 20, SIZE[1] - 24
_TIME_STEPS: Final = (*(n * HOUR for n in (1, 2, 3, 6, 12)), *(n * DAY for n in (1, 2, 4, 7, 14, 28, 56, 112)))
Mark = tuple[int, str]
"""A time, and a text that begins with its kind."""


class Plot(NamedTuple):
    line: str
    dots: list[tuple[float, float, str]]
    band: tuple[float, float] | None
    """Its top and its height."""
    levels: list[tuple[float, str, str]]
    """The normal level and the threshold: height, kind and caption."""
    marks: list[tuple[float, str, str]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    summary: str
    frame: tuple[int, int, int, int] = (_LEFT, _TOP, _RIGHT, _BOTTOM)


class Bars(NamedTuple):
    lately: list[tuple[float, float, float, str]]
    """Left, top, width and caption."""
    before: str
    """An outline."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    frame: tuple[int, int, int, int] = (_LEFT, _TOP, _RIGHT, _BOTTOM)


def marks_of(changes: Sequence[ChangeSeen], incident: IncidentReport | None = None) -> list[Mark]:
    found = [
        (
            parse_time(each.time),
            f"{'fix' if each.kind == 'fix' else 'change'}: {each.component or 'all'}, {each.summary}",
        )
        for each in changes
        if not (incident and each.kind == "fix")
    ][-15:]
    for fix in incident.fixes if incident else ():
        found.append((parse_time(fix.at), f"fix: {fix.title}"))
        found += [(parse_time(fix.rolled_back_at), f"rollback: {fix.title}")] if fix.rolled_back_at else []
    return found


def plot(chart: Chart, unit: str, marks: Sequence[Mark] = ()) -> Plot | None:
    points = [point for point in chart.points if point[2] >= 5] or chart.points
    if len(points) < 1 + (chart.normal is None):
        return None
    first, last = points[0][0], points[-1][0]
    dated = last > DAY  # Two batches are drawn by position, not by date.
    reach = max(HOUR, (last - first) // 8) * dated
    marks = [each for each in (*chart.marks, *marks) if first <= each[0] <= last + reach]
    last = max([last, *(time for time, _ in marks)])
    first, last = (first - HOUR, last + HOUR) if first == last and dated else (first, last)
    named = ((chart.normal, "normal"), (chart.threshold, "threshold"))
    levels = [(value, kind) for value, kind in named if value is not None]
    values = [*(value for _, value, _ in points), *(value for value, _ in levels)]
    least, most = 0 if min(values) >= 0 else -float("inf"), 1 if unit == "share" else float("inf")
    band = chart.band and (max(least, chart.band[0]), min(most, chart.band[1]))
    steps = _round_steps(min([*values, *(band or ())]), max([*values, *(band or ())]), most)

    def x(time: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (time - first) / (last - first or 1), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - steps[0]) / (steps[-1] - steps[0]), 1)

    def when(time: int) -> str:
        return f"{iso(time)[:16].replace('T', ' ')} UTC: " if dated else ""

    return Plot(
        " ".join(f"{x(time)},{y(value)}" for time, value, _ in points),
        [(x(t), y(v), f"{when(t)}{amount(v, unit)} in {n:,} runs") for t, v, n in points],
        band and (y(band[1]), round(y(band[0]) - y(band[1]), 1)),
        [(y(value), kind, f"{kind} {amount(value, unit)}") for value, kind in levels],
        [(x(time), text.partition(":")[0].replace(" ", "-"), when(time) + text) for time, text in marks],
        [(x(t), text) for t, text in _times(first, last)] if dated else [(_LEFT + 26, "baseline")],
        [(y(value), _tick(value, unit)) for value in steps],
        f"from {amount(points[0][1], unit)} to {amount(points[-1][1], unit)}",
    )


def _round_steps(low: float, high: float, most: float) -> list[float]:
    """Round numbers, evenly spaced, around both."""
    if high - low <= 1e-9 * abs(high):
        spread = abs(high) / 10 or 0.1
        low, high = low - spread * (low != 0), min(most, high + spread)
    scale = 10.0 ** floor(log10((high - low) / 3 or 1))
    step = next(size * scale for size in (1, 2, 5, 10) if 4 * size * scale >= (high - low) * (1 - 1e-9))
    first = floor(low / step + 1e-9)
    return [number * step for number in range(first, max(first + 1, ceil(high / step - 1e-9)) + 1)]


def _tick(value: float, unit: str) -> str:
    if unit == "share":
        return f"{value * 100:.4g}%"
    digits = f"{value / 1000:.4g}k" if abs(value) >= 10_000 else f"{value:.4g}"
    return {"seconds": "{} s", "usd": "${}"}.get(unit, "{}").format(
        amount(value, "usd")[1:] if "e" in digits else digits
    )


def _times(first: int, last: int) -> list[tuple[int, str]]:
    step = next((each for each in _TIME_STEPS if last - first <= 4.5 * each), (last - first) // 4)
    times = range(-(-first // step) * step, last - (last - first) // 25, step)
    return [(t, iso(t)[11:16] if t % DAY and step < DAY else _day(t)) for t in times]


def _day(time: int) -> str:
    at = to_datetime(time)
    return f"{at:%b} {at.day}"


def bars(histogram: Histogram) -> Bars:
    """Each side as shares of its own runs."""
    edges, width = histogram.edges, (_RIGHT - _LEFT) / (len(histogram.edges) - 1)
    before, lately = (
        [count / sum(side.counts) for count in side.counts] if side else []
        for side in (histogram.before, histogram.lately)
    )
    steps = _round_steps(0, max(before + lately), 1)

    def y(share: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * share / steps[-1], 1)

    def caption(index: int) -> str:
        return f"{amount(edges[index], 'seconds')} to {amount(edges[index + 1], 'seconds')}: {lately[index]:.0%}"

    decades = log10(edges[-1] / edges[0])
    sizes = (1,) if decades > 2 else (1, 2, 5) if decades > 0.9 else (1, 1.5, 2, 3, 5, 7)
    ticks = [t for power in range(-3, 8) for size in sizes if edges[0] <= (t := size * 10.0**power) <= edges[-1]]
    ticks = ticks if len(ticks) > 1 else [float(f"{edges[index]:.3g}") for index in (2, -3)]
    return Bars(
        [(round(_LEFT + i * width, 1), y(s), round(width - 1, 1), caption(i)) for i, s in enumerate(lately) if s],
        f"M{_LEFT},{_BOTTOM}{''.join(f'V{y(share)}h{width:.2f}' for share in before)}V{_BOTTOM}" if before else "",
        [
            (round(_LEFT + (_RIGHT - _LEFT) * log(t / edges[0]) / log(edges[-1] / edges[0]), 1), _tick(t, "seconds"))
            for t in ticks
        ],
        [(y(step), _tick(step, "share")) for step in steps],
    )
