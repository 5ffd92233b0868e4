"""Holds all that the detectors and the diagnosis read of one workflow."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from whobroke.measure.table import Floats, Ints, Mask, Table
from whobroke.monitor import covariates as traffic
from whobroke.monitor.baseline import Baseline, Segment
from whobroke.monitor.series import Series, series_in
from whobroke.monitor.summaries import DAY, Summaries
from whobroke.monitor.timeline import REFERENCE, Timeline
from whobroke.monitor.topics import TOPIC, about
from whobroke.signals.metric import Metric


class Watch:
    """Detectors read only the summaries. The diagnosis also reads a sample of runs, which is loaded when it asks.

    Both pass `now`, and see only the hours before it.
    """

    def __init__(
        self, baseline: Baseline, timeline: Timeline, summaries: Summaries, sample: Callable[[], tuple[Table, Ints]]
    ) -> None:
        """`sample` gives the runs, and the hour of each."""
        self.baseline, self.timeline, self.summaries, self._sample = baseline, timeline, summaries, sample
        self.norms = {norm.metric: norm for norm in baseline.norms}
        # A few hours have too few runs for segments.
        self.segments = baseline.covariates.segments[: 1 if timeline.lead_hours else None]
        self.last_hour = timeline.hours
        """The last that is to be judged for now."""
        self._members: dict[Segment, Mask] = {}
        summaries.use(baseline, self.segments)

    @classmethod
    def of_table(cls, table: Table, baseline: Baseline, timeline: Timeline, hour: Ints) -> "Watch":
        """For runs that are all at hand."""
        watch = cls(baseline, timeline, Summaries(), lambda: (table, hour))
        for day in np.unique(hour[hour >= 0] // DAY).tolist():
            watch.summaries.add(day, table, hour, watch.series.values())
        return watch

    def resample(self) -> None:
        """The sample is to be loaded anew when it is next needed."""
        for name in ("_loaded", "series"):
            vars(self).pop(name, None)
        self._members.clear()

    @cached_property
    def _loaded(self) -> tuple[Table, Ints]:
        return self._sample()

    @property
    def table(self) -> Table:
        return self._loaded[0]

    @property
    def hour(self) -> Ints:
        return self._loaded[1]

    @cached_property
    def series(self) -> dict[Metric, Series]:
        found, last = series_in(self.table, self.baseline, self.timeline, self.hour), self.last_hour - 1
        return {
            metric: each
            if each.known is each.hour
            else each._replace(known=np.minimum(each.known, np.maximum(each.hour, last)))
            for metric, each in found.items()
        }

    def members(self, segment: Segment) -> Mask:
        if segment not in self._members:
            name, value = segment or ("", "")
            if name not in self.baseline.covariates.labels and (label := self.table.attributes.get(name)):
                self._members[segment] = label.codes == (label.values.index(value) if value in label.values else -2)
            elif name == TOPIC and name not in self.table.labels:
                self._members[segment] = about(self.table, value)
            else:
                self._members[segment] = traffic.in_segment(self.table, segment)
        return self._members[segment]

    def first_hour(self, metric: Metric) -> int:
        """When a metric that has no baseline of its own first appeared, and otherwise `REFERENCE`."""
        norm = self.norms[metric]
        return max(0, self.timeline.hour(norm.appeared - 1)) if norm.assumed else REFERENCE

    def runs(self, start: int, stop: int) -> Floats:
        """How many were judged in each of these hours."""
        return self.summaries.runs(start := max(0, start), max(start, stop))[0]

    def cluster_size(self, now: int) -> float:
        """The size of the conversation that the average recent run is part of."""
        if self._cluster[0] != (key := (now, len(self.summaries.rewritten))):
            runs, turns = self.summaries.runs(max(0, now - 72), now)
            self._cluster = key, max(1.0, float(turns.sum() / max(1, runs.sum())))
        return self._cluster[1]

    _cluster: tuple[object, float] = None, 1.0
