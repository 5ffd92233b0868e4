"""The sequential detector, as tables: each minute's runs in, and the minute of the breach out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whobroke.model.clock import DAY, LATEST, MINUTE
from whobroke.model.names import error_kind, is_production
from whobroke.model.settings import Settings
from whobroke.monitor.baseline import Baseline, Covariates, Norm, Order
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.detectors.sequential import SequentialDetector, _cusum
from whobroke.monitor.minutes import WHOLE, Minutes, Rows, group_of, number_of
from whobroke.signals.metric import Metric
from whobroke.stats.shift import Noise

START = 100 * DAY
FAILS = Metric("call_error", "tool", "search", "finder", "")
SLOW = Metric("call_latency", "tool", "search", "finder", "")


def detector(script, metric=FAILS, *, usual=0.01, assumed=False, paused=False, group=WHOLE):
    """`script` has one word for each minute, and a letter for each run: `.` is good, `x` bad, and `r` retried."""
    noise = Noise(not metric.logarithmic, 0.0, 1.0, 1.0, 0.03, 0.0)
    norm = Norm(metric=metric, worse=1, noise=noise, n=[28_000], mean=[usual], sd=[0.1], weights=[], least=0.01)
    norm.assumed = assumed
    baseline = Baseline(
        workflow="w",
        start=0,
        end=0,
        hours=336,
        runs=28_000 * (not assumed),
        covariates=Covariates(),
        order=Order(),
        norms=[norm],
    )
    minutes, words = Minutes(), script.split()
    counts = [(len(word), len(word) - word.count("."), word.count("x")) for word in words]
    sums = np.array([(n, bad, felt, n * usual, bad - n * usual) for n, bad, felt in counts]).T
    for each in {WHOLE, group}:
        keys = [(number_of(metric), each, START // MINUTE + minute) for minute in range(1, len(words) + 1)]
        minutes.add(Rows(np.array(keys).T, sums + np.array([[20], [0], [0], [0], [0]]) * (each != group)))
    found = SequentialDetector(baseline, minutes, Settings())
    found.look_at(START, end := START + len(words) * MINUTE, end if paused else LATEST)
    return found


def minute_of(time):
    return None if time == LATEST else (time - START) // MINUTE


WELL = ".. " * 100


@pytest.mark.parametrize(
    ("script", "traits", "minute"),
    [
        pytest.param(WELL + "x " * 10, {}, 105, id="every call fails"),
        pytest.param(WELL + "xx " * 3 + WELL, {}, None, id="a blip of three minutes"),
        pytest.param(WELL + "xx " * 3, {"paused": True}, 103, id="the same where the runs end"),
        pytest.param(WELL + "xxx....... " * 10 + WELL, {}, None, id="three calls in ten, for ten minutes"),
        pytest.param(WELL + "xxx....... " * 30, {}, 117, id="the same, and it goes on"),
        pytest.param(WELL + "rrr....... " * 60 + WELL, {}, None, id="the same for an hour, but retries work"),
        pytest.param(WELL + ("x" * 50 + " ") * 5, {}, 102, id="a busy workflow is down"),
        pytest.param(WELL + "x" * 50 + " " + WELL, {}, None, id="a busy workflow was down for a minute"),
        pytest.param("x......... " * 600, {"usual": 0.1}, None, id="it has always failed a little"),
        pytest.param("x......... " * 600, {"assumed": True}, None, id="the same with no baseline"),
        pytest.param("x " * 10, {"assumed": True}, 5, id="it fails from its first call"),
        pytest.param("x " * 20, {"usual": 1.0}, 17, id="it was down for the whole baseline"),
        pytest.param(WELL + "xx " * 40 + ".. .. .. .. x. " * 20, {"metric": SLOW}, None, id="slow for 40 minutes"),
        pytest.param(WELL + "xx " * 90, {"metric": SLOW}, 160, id="slow for longer"),
    ],
)
def test_when_it_breaches(script, traits, minute):
    assert minute_of(detector(script, **traits).next_alarm(START, {})) == minute


def test_the_onset_is_the_minute_of_the_first_bad_run_and_silence_is_no_recovery():
    (shift,) = (found := detector(WELL + "x " * 20)).scan(START + 105 * MINUTE, {})
    assert (minute_of(shift.step.began), shift.step.share, found.recovery(shift, LATEST)) == (100, 1, None)
    mended = detector(WELL + "x " * 20 + ". " * 30)
    assert list(map(minute_of, mended.next_recovery(shift))) == [138, 120]


def test_an_accepted_level_does_not_breach_again():
    accepted = START + 110 * MINUTE
    references = {FAILS: Reference(accepted, START + 100 * MINUTE, accepted)}
    assert detector(WELL + "x " * 600).next_alarm(accepted, references) == LATEST


@pytest.mark.parametrize(
    ("name", "before", "found"),
    [("version", "", True), ("tenant", ". " * 400, True), ("status", "", False), ("tenant", "x " * 400, False)],
    ids=["a new version", "a customer who was well", "a mark of failure", "a customer who always fails"],
)
def test_a_fault_in_one_group_that_all_runs_together_hide(name, before, found):
    group, script = group_of(name, "a"), before + "x " * 12
    shifts = detector(script, usual=0.03, group=group).scan(START + len(script.split()) * MINUTE, {})
    assert [each.step.group for each in shifts] == [group] * found


@given(st.lists(st.tuples(st.booleans(), st.integers(-5, 5)), min_size=1, max_size=40))
def test_the_cumulative_sum_is_that_of_a_plain_loop(rows):
    total, first, firsts, expected = 0, 0, [], []
    for place, (anew, evidence) in enumerate(rows):
        first, total = (place, 0) if anew else (first, total)
        firsts.append(first)
        expected.append(total := max(0, total + evidence))
    assert _cusum(np.array([each for _, each in rows], float), np.array(firsts))[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("HTTP 503 from 10.0.0.12:8080", "HTTP 503 from *"),
        ("Error code: 429 - Please try again in 734ms.", "Error code: 429 - Please try again in *ms."),
        ("carrier-api: 503 Service Unavailable", "carrier-api: 503 Service Unavailable"),
        ("timed out after 500 ms (request req_8fA3kd92Lq)", "timed out after * ms (request *)"),
        ("404: no order 404 at https://x.test/v2/o?id=7&k=a\ntrace", "404: no order * at https://x.test/v2/o?*"),
    ],
)
def test_errors_that_differ_only_in_noise_are_one_kind(message, kind):
    assert error_kind(message) == kind


def test_only_plain_names_are_not_production():
    names = ["", "prod", "eu-west", "latest", "devon", "Staging", "dev-2", "pr-481", "preview_eu", "preprod", "qa1"]
    assert list(map(is_production, names)) == [True] * 5 + [False] * 6
