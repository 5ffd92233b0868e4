import functools

import msgspec
import pytest

from benchmarks.simulation.systems import Fault
from tests.worlds import SETTINGS, at, check, culprits, histories_of, system
from whobroke.model.errors import InputError
from whobroke.model.settings import MonitorSettings, ThresholdMethod
from whobroke.monitor.threshold_methods import cheapest_k
from whobroke.verdict.thresholds import learn_thresholds

ERRORS = "tool:search@finder/call_error"


def ruled(rules, **more):
    return msgspec.structs.replace(SETTINGS, thresholds=rules, **more)


@functools.cache
def healthy():
    return histories_of(system(days=10, runs_per_day=400, payloads="none"))


def thresholds(rules, **more):
    settings = ruled(rules, **more)
    learnt, _ = learn_thresholds(healthy(), settings, at(10))
    return learnt.workflows["simulated"].metrics


def test_each_method_sets_its_threshold_and_says_what_it_would_have_fired():
    default = thresholds({})
    assert sum(entry.fired for entry in default.values()) == 0
    assert default[ERRORS].normal < default[ERRORS].threshold < default[ERRORS].in_a_week < default[ERRORS].in_a_day
    two, four = (thresholds({ERRORS: ThresholdMethod("sigma", k=k)})[ERRORS] for k in (2, 4))
    assert four.threshold - four.normal == pytest.approx(2 * (two.threshold - two.normal), rel=0.01)
    assert two.fired > four.fired
    assert thresholds({ERRORS: ThresholdMethod("percentile", percentile=100)})[ERRORS].fired == 0
    fixed = thresholds({"call_latency": ThresholdMethod("fixed", value=0.1), "agent": ThresholdMethod("off")})
    assert (fixed["tool:search@finder/call_latency"].threshold, fixed[ERRORS].threshold) == (0.1, None)
    assert fixed["tool:search@finder/call_latency"].fired == 1


def test_a_larger_budget_sees_smaller_changes():
    assert thresholds({}, monitor=MonitorSettings(5))[ERRORS].in_a_day < thresholds({})[ERRORS].in_a_day


def test_dearer_investigations_raise_k_and_dearer_harm_lowers_it():
    def k(investigation, harm):
        return cheapest_k(ThresholdMethod("cost", investigation_usd=investigation, harm_usd_per_week=harm), 24, 2)

    assert k(100, 100_000) < k(100, 5000) < k(2000, 5000)


def test_a_fixed_threshold_decides_what_breaches():
    world = system(Fault("fails", "search", 9, 0.5), payloads="none")
    rest = {"*": ThresholdMethod("off")}
    assert culprits(
        check(world, settings=ruled(rest | {ERRORS: ThresholdMethod("fixed", value=0.1, window_hours=24)}))
    ) == ["search"]
    assert (
        check(world, settings=ruled(rest | {ERRORS: ThresholdMethod("fixed", value=0.4, window_hours=24)})).status
        == "nominal"
    )


def test_a_misspelt_metric_is_refused_by_name():
    with pytest.raises(InputError, match=r"no metric matches 'cordination'\n  Did you mean 'coordination'"):
        thresholds({"cordination": ThresholdMethod("off")})
