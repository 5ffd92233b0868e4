"""Finds a victim of an open incident that has since begun to fail by itself.

Its metric is in breach already, so a further step is hard to see in all its runs. It is plain in those runs in which
the culprit did well.
"""

from collections.abc import Iterator
from typing import Final

import numpy as np

from whobroke.debug.incident import Breach, Incident
from whobroke.debug.mediation import Sample
from whobroke.engine.data import TickData
from whobroke.engine.state import State
from whobroke.measure.table import Mask
from whobroke.monitor import effect_size
from whobroke.monitor.detectors.interface import Reference, Shift
from whobroke.stats.shift import Comparison, z_score

_SURE: Final = 4.3
_FEWEST_RUNS: Final = 30
_HOURS_APART: Final = 24


def second_faults(incident: Incident, state: State, data: TickData, now: int) -> Iterator[tuple[Shift, Reference]]:
    watch, onset = data.watch, max(0, data.hour(incident.timed.latest) + 1)
    ongoing = {b.finding.metric: b for b in incident.breaches if not b.recovered and b.finding.metric in watch.norms}
    own = [each for metric, each in ongoing.items() if metric.component == incident.culprit]
    taken = {each.culprit for each in state.open} | {each.finding.metric.component for each in state.waiting}
    victims = [m for m in ongoing if m.owner_kind == "agent" and m.component not in taken and m.family == "quality"]
    if not (own and victims and data.hour(now) - onset > _HOURS_APART):
        return
    sample, mark = Sample(watch, None, onset, onset, data.hour(now)), own[0].finding
    spared = np.zeros(len(watch.hour), np.bool_)
    spared[sample.rows[sample.sides(mark.metric, mark.shift)[1]]] = True
    for metric in victims if sample.is_binary(mark.metric) else ():
        if found := _step(ongoing[metric], spared, onset, data, now):
            # If the first fault has grown, so may the part of it that the culprit's own metric does not show.
            grown = Sample(watch, None, onset, data.hour(found[1].end), data.hour(now))
            growth = grown.shift(mark.metric, grown.has(mark.metric))
            if not growth or growth.z * np.sign(mark.shift) < 2:
                yield found


def _step(breach: Breach, spared: Mask, onset: int, data: TickData, now: int) -> tuple[Shift, Reference] | None:
    series, stop = data.watch.series[metric := breach.finding.metric], data.hour(now)
    chosen, norm = spared[series.rows] & (series.hour >= onset) & (series.known < stop), series.norm
    parts = (np.ones(len(chosen)), series.residuals, series.values)
    before = np.array([np.bincount(series.hour[chosen] - onset, each[chosen], stop - onset) for each in parts]).cumsum(
        1
    )
    (m, earlier, values), (n, later, _), hours = before, before[:, -1:] - before, np.arange(1, stop - onset + 1)
    shift = later / np.maximum(n, 1) - earlier / np.maximum(m, 1)
    seen = Comparison(values / np.maximum(m, 1), shift, n, hours[::-1], m, hours, data.watch.cluster_size(stop))
    usable = (np.minimum(n, m) >= _FEWEST_RUNS) & (hours >= _HOURS_APART) & (hours[::-1] > 6)
    z = norm.worse * z_score(norm.noise, seen) * usable * (norm.worse * shift > 2 * norm.least)
    if z[best := int(z.argmax())] < _SURE:
        return None
    time, size = data.watch.timeline.time, float(shift[best])
    found = Shift(
        metric, None, stop - onset - best, size, float(z[best]), effect_size.is_critical(metric, size, norm.least)
    )
    return found, Reference(time(onset + best - 6), time(onset), time(onset + best - 6), True)
