import gc
from itertools import islice

from benchmarks.content import system_with
from benchmarks.simulation.traffic import play
from whobroke.measure.record import record_of
from whobroke.model.settings import Settings


def test_a_measured_run_does_not_wait_for_the_garbage_collector():
    """The commands seldom let it run, so a cycle would keep the text of thousands of runs in memory."""
    first, *runs = islice(play(system_with("stuck", 100)), 20)
    record_of(first, Settings())
    gc.collect()
    gc.disable()
    try:
        assert all(record_of(run, Settings()).notes for run in runs)
        assert gc.collect() == 0
    finally:
        gc.enable()
