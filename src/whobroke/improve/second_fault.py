"""Decides whether the harm that remains after a fix is another component's fault."""

from collections.abc import Sequence

import numpy as np

from whobroke.debug.blame import Debugger
from whobroke.debug.incident import Breach
from whobroke.debug.mediation import Sample
from whobroke.improve.fix import Fix
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.timeline import IGNORED, REFERENCE, Timeline
from whobroke.monitor.watch import Watch


def left_to_another(debugger: Debugger, fix: Fix, mended: Breach, left: Sequence[Breach], now: int) -> list[Breach]:
    """The breaches with a diagnosis of the runs since the fix, or none if the fixed component is still to blame.

    A fix can be cosmetic, as when a field is filled again but with nonsense. So the second fault must have shown
    already in the runs that the first one spared, or else come with a change of its own.
    """
    watch, timeline = debugger.watch, debugger.watch.timeline
    fixed, onset = timeline.hour(fix.since), max(0, timeline.hour(mended.diagnosis.onset))
    hour = np.where((watch.hour > fixed) & (watch.hour < now), 0, np.where(watch.hour == REFERENCE, REFERENCE, IGNORED))
    changes = [
        change
        for change in debugger.changes
        if change.component != fix.component.name and timeline.time(onset - 6) <= change.time <= timeline.time(now)
    ]
    afresh = Debugger(Watch.of_table(watch.table, watch.baseline, Timeline(fix.since, 1, now - fixed), hour), changes)
    sample = Sample(watch, None, 0, onset, fixed)
    spared = sample.sides(mended.finding.metric, mended.finding.shift)[1]
    found, shown = [], False
    for breach in left:
        metric = breach.finding.metric
        if metric not in afresh.watch.norms:
            return []
        suspects = afresh.diagnose(breach.finding._replace(hours=1), Reference(), 1, 1, {}).suspects
        if any(each.component == fix.component and each.share > 0.25 for each in suspects):
            return []
        earlier = sample.shift(metric, spared & sample.among(breach.finding.segment))
        shown |= bool(earlier and earlier.z * watch.norms[metric].worse > 2.5)
        shown |= suspects[0].component.kind == "traffic"
        shown |= any(c.component == suspects[0].component.name and c.time < breach.opened for c in changes)
        found.append(breach._replace(diagnosis=breach.diagnosis._replace(suspects=suspects, borrowed=True)))
    return found if shown else []
