"""The hourly detector, as tables: each hour's runs in, and the hour of the breach out."""

import numpy as np
import pytest

from whobroke.measure.table import Column, Table
from whobroke.model.clock import DAY, HOUR, MINUTE
from whobroke.monitor.baseline import Baseline, Covariates, Norm, Order
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.detectors.shift import ShiftDetector
from whobroke.monitor.timeline import Timeline
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric
from whobroke.stats.shift import Noise

START = 100 * DAY
FAILS = Metric("call_error", "tool", "search", "finder", "")


def detector(*periods, width=HOUR):
    """Each period is a number of buckets, the runs in each, and how many of those are bad. Usually 2% are."""
    buckets = [(runs, bad) for count, runs, bad in periods for _ in range(count)]
    hour = np.repeat(np.arange(len(buckets)), [runs for runs, _ in buckets])
    values = np.array([float(n < bad) for runs, bad in buckets for n in range(runs)])
    noise = Noise(True, 0.0, 1.0, 1.0, 0.01, 0.0)
    norm = Norm(metric=FAILS, worse=1, noise=noise, n=[28_000], mean=[0.02], sd=[0.14], weights=[0.02], least=0.01)
    baseline = Baseline(
        workflow="w", start=0, end=START, hours=336, runs=28_000, covariates=Covariates(), order=Order(), norms=[norm]
    )
    ends, zeros, columns = START + hour * width + 1, hour * 0, {FAILS: Column(np.arange(len(hour)), values)}
    table = Table("w", [""] * len(hour), ends, ends, zeros + 1, zeros, zeros > 0, [], zeros, [], zeros, columns, {}, [])
    return ShiftDetector(Watch.of_table(table, baseline, Timeline(START, len(buckets), width=width), hour), 0.05)


def first_breach(found, references=None):
    buckets = range(1, found.watch.timeline.hours + 1)
    return next((each for each in buckets if found.scan(START + each * found.width, references or {})), None)


WELL = (48, 100, 2)


@pytest.mark.parametrize(
    ("periods", "hour"),
    [
        pytest.param([(200, 100, 2)], None, id="as usual"),
        pytest.param([WELL, (24, 100, 20)], 52, id="ten times as many fail"),
        pytest.param([WELL, (100, 100, 4)], 66, id="twice as many fail"),
        pytest.param([WELL, (2, 100, 60), WELL], None, id="two bad hours"),
        pytest.param([(200, 400, 11)], None, id="surely worse, by too little to matter"),
        pytest.param([WELL, (24, 0, 0), (1, 3, 3), (24, 0, 0)], None, id="three runs in two days"),
        pytest.param([(200, 100, 0)], None, id="better"),
    ],
)
def test_when_it_breaches(periods, hour):
    assert first_breach(detector(*periods)) == hour


def test_the_width_of_a_bucket_is_a_parameter():
    periods = [WELL, (24, 100, 20)]
    assert first_breach(detector(*periods, width=10 * MINUTE)) == first_breach(detector(*periods))


def test_an_accepted_level_is_the_new_normal():
    accepted = {FAILS: Reference(START + 24 * HOUR, START, START + 24 * HOUR)}
    assert first_breach(detector((72, 100, 20)), accepted) is None
    assert first_breach(detector((72, 100, 20), (24, 100, 50)), accepted) == 76


@pytest.mark.parametrize(("after", "recovered"), [(WELL, START + 72 * HOUR), ((48, 0, 0), None), ((48, 100, 8), None)])
def test_only_good_runs_show_a_recovery(after, recovered):
    found = detector(WELL, (24, 100, 20), after)
    (shift,) = found.scan(START + 60 * HOUR, {})
    assert found.recovery(shift, START + 48 * HOUR, START + 120 * HOUR, Reference()) == recovered
