"""Raises a breach for each worsening that a judge's comparison of before and after has shown.

Such a comparison is made once, at a moment that was chosen beforehand, so it needs far fewer runs than the other
detectors do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Final

from whobroke.model.change import JudgedShift
from whobroke.model.clock import DAY, HOUR, from_datetime
from whobroke.monitor import effect_size
from whobroke.monitor.detectors.interface import Reference, Shift
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric

_FRESH: Final = 14 * DAY
_NOT_THE_REQUESTS: Final = 0.6
"""So much of the rise must be left once the kinds of request are allowed for."""


def is_due(shift: JudgedShift, now: int) -> bool:
    """The hour that is going on is not waited for, if it is a small part of the period."""
    since, until = from_datetime(shift.since), from_datetime(shift.until)
    return -min(HOUR, (until - since) // 5) <= now - until < _FRESH


@dataclass
class JudgedDetector:
    width: ClassVar[int] = HOUR
    watch: Watch
    shifts: Sequence[JudgedShift]

    def scan(self, now: int, references: Mapping[Metric, Reference]) -> list[Shift]:
        found, watch = [], self.watch
        for each in self.shifts if not watch.timeline.batch_hours else ():
            metric, (start, since, until) = (
                Metric(*each.metric),
                map(from_datetime, (each.start, each.since, each.until)),
            )
            norm, watched_from = watch.norms.get(metric), references.get(metric, Reference()).watch_from
            if (
                norm
                and norm.rule.method != "off"
                and max(watched_from, watch.baseline.end) <= since
                and is_due(each, now)
            ):
                series = watch.series[metric]
                ends = watch.table.end[series.rows]
                before, after = (start < ends) & (ends <= since), (since < ends) & (ends <= until)
                if before.any() and after.any():
                    raw, shift = (float(v[after].mean() - v[before].mean()) for v in (series.values, series.residuals))
                    if norm.worse * shift > max(norm.least, _NOT_THE_REQUESTS * abs(raw)):
                        critical = effect_size.is_critical(metric, shift, norm.least)
                        found.append(Shift(metric, None, (now - since) // HOUR + 1, shift, each.z, critical))
        return found
