import json
import random
from statistics import median

import pytest

from benchmarks.outages import brief, minutes_to_report, traffic
from tests.servers import small_run
from tests.spans import line, one_run, span
from whobroke.measure.readings import Reader
from whobroke.measure.record import RunBrief, record_of
from whobroke.model.clock import DAY, HOUR, MINUTE
from whobroke.model.live_settings import LiveRule
from whobroke.model.problem import Gauge
from whobroke.model.settings import Settings
from whobroke.monitor.detectors.outage import outages
from whobroke.monitor.detectors.rule import Course, evaluate
from whobroke.monitor.detectors.silence import traffic_stopped

NOW = 100 * DAY


def test_half_of_the_calls_failing_is_reported_in_about_a_quarter_of_an_hour():
    delays = [minutes_to_report(random.Random(seed), 0.02, 0.5, history_hours=2) for seed in range(60)]
    assert median(delays) <= 12
    assert sorted(delays)[54] <= 22


@pytest.mark.parametrize("usual", [0.02, 0.1])
def test_a_tool_that_always_fails_a_little_is_no_outage(usual):
    runs = traffic(random.Random(1), NOW - 2 * DAY, NOW, usual)
    assert not [
        now
        for now in range(NOW - DAY, NOW, 10 * MINUTE)
        if outages([p for p in runs if now - DAY < p.end <= now], [], now)
    ]


def test_outages_are_grouped_by_message_and_silence_is_not_recovery():
    errors = {"search": "no route to db-{}", "fetch": "no route to db-{}", "mail": "quota"}
    runs = [brief(NOW - 30 + n, error.format(n), name) for n in range(10) for name, error in errors.items()]
    seen = outages(runs, [], NOW)
    assert {each.key: each.components for each in seen} == {"no route to db-*": ["search", "fetch"], "quota": ["mail"]}
    assert (outages(runs, [], NOW + 2 * HOUR), outages([], seen, NOW + 2 * DAY)) == ([], seen)
    mended = [brief(NOW + n, None, name) for n in range(20) for name in ("search", "mail")]
    assert [each.components for each in outages(runs + mended, seen, NOW + MINUTE)] == [["fetch"]]


def retrieval(result):
    attributes = {"gen_ai.operation.name": "retrieval"} | (
        {} if result is None else {"gen_ai.retrieval.documents": result}
    )
    return [span(7, 2, "retrieval docs", -0.95, -0.9, attributes, trace=f"{1:032x}")]


@pytest.mark.parametrize(
    ("rule", "more", "value"),
    [
        ({"metric": "latency", "above": 1.5}, [], 1.0),
        ({"metric": "agent:*/latency", "above": 1.5}, [], 0.7),
        ({"metric": "tool:search/call_error", "above": 0}, [], 0),
        ({"metric": "tool:serach/call_error", "above": 0}, [], None),
        ({"field": "constraints", "agent": "intake", "receiver": "writer", "below": 2}, [], 2),
        ({"field": "constraints.deep", "agent": "writer", "below": 2}, [], 0),
        ({"field": "constraints", "agent": "nobody", "below": 2}, [], None),
        ({"documents": "docs", "below": 1, "where": {"needs_context": True}}, [], 0),
        ({"documents": "docs", "below": 1}, retrieval("[]"), 0),
        ({"documents": "doc*", "below": 1}, retrieval('{"hits": [{"id": 1}, {"id": 2}]}'), 2),
        ({"documents": "docs", "below": 1}, retrieval(None), None),
        ({"documents": "docs", "below": 1, "where": {"needs_context": False}}, [], "does not apply"),
        ({"schema": {"required": ["answer"]}}, [], 0),
        ({"schema": {"required": ["answer"]}, "agent": "intake"}, [], 1),
        ({"schema": {"$ref": "other.json"}}, [], None),
    ],
)
def test_what_a_rule_reads_from_a_run(tmp_path, rule, more, value):
    if "schema" in rule:
        (tmp_path / "schema.json").write_text(json.dumps(rule["schema"]))
        rule = rule | {"schema": str(tmp_path / "schema.json")}
    run = one_run(tmp_path, small_run(1, 0, root={"app.needs_context": True}) + more)
    readings = Reader({"r": LiveRule(**rule)}).read(run, record_of(run, Settings()).values)
    assert readings.get("r", "does not apply") == pytest.approx(value, abs=0.005)


@pytest.mark.parametrize(
    ("rule", "values", "state", "told"),
    [
        ({"above": 1.5}, [1, 1.5, 1], "ok", None),
        ({"above": 1.5}, [1, 2, 1], "firing", "rule"),
        ({"above": 1.5}, [2] + [1] * 15, "ok", None),
        ({"above": 1.5, "share": 0.2}, [1, 2, 1, 1, 1], "ok", None),
        ({"above": 1.5, "share": 0.2}, [1, 2, 2, 1, 1], "firing", "rule"),
        ({"below": 2, "statistic": "median"}, [0, 0, 2, 3, 3], "ok", None),
        ({"below": 2, "statistic": "median"}, [0, 1, 1, 3, 3], "firing", "rule"),
        ({"below": 2, "statistic": "median"}, [0, 0], "waiting", None),
        ({"above": 1}, [], "waiting", None),
        ({"above": 1}, [None], "broken", None),
        ({"above": 1}, [None] * 20, "broken", "broken_rule"),
        ({"above": 1}, [1] * 30 + [None] * 20, "broken", "broken_rule"),
        ({"above": 1}, ([1] + [None] * 24) * 3, "waiting", None),
    ],
)
def test_a_rule_over_one_run_a_minute(rule, values, state, told):
    briefs = [
        RunBrief(str(n), "w", NOW - (len(values) - n - 1) * MINUTE, True, [], {"r": v}) for n, v in enumerate(values)
    ]
    outcome = evaluate("r", LiveRule(metric="latency", **rule), briefs, None, NOW, 0)
    assert (outcome.state.state, outcome.problem and outcome.problem.kind) == (state, told)


def test_a_run_that_is_still_going_is_not_held_to_a_rule():
    rule, going = LiveRule(documents="docs", below=1), [RunBrief("1", "w", NOW, False, [], {"r": 0})]
    assert [evaluate("r", rule, going, None, NOW + m * MINUTE, 0).state.state for m in (1, 6)] == ["waiting", "firing"]


@pytest.mark.parametrize(
    ("gauge", "state"),
    [
        (Gauge("g", NOW, 0.98), "ok"),
        (Gauge("g", NOW, 0.9), "firing"),
        (Gauge("g", NOW - 2 * DAY, 1), "broken"),
        (None, "broken"),
    ],
)
def test_a_rule_on_a_gauge(gauge, state):
    assert evaluate("r", LiveRule(gauge="g", below=0.98), [], gauge, NOW, 0).state.state == state


def test_a_usual_night_or_weekend_is_no_stop_and_neither_is_our_own_downtime():
    friday = 99 * DAY + 18 * HOUR
    days = [day for day in range(15) if day % 7 < 5]
    traffic = sorted((friday - day * DAY - minute * MINUTE, 1) for day in days for minute in range(600))
    assert [traffic_stopped("w", traffic, friday + hours * HOUR) for hours in (1, 13, 20, 44, 61)] == [None] * 5
    assert traffic_stopped("w", traffic, friday + 66 * HOUR).pages
    assert traffic_stopped("w", traffic, friday + 66 * HOUR, friday + 66 * HOUR - 5 * MINUTE) is None
    until_noon = [each for each in traffic if each[0] <= friday - 6 * HOUR]
    assert [bool(traffic_stopped("w", until_noon, friday - 6 * HOUR + n * MINUTE)) for n in (9, 20)] == [False, True]


def test_a_rule_near_its_limit_does_not_flap_as_its_window_slides():
    rule, states, course = LiveRule(metric="latency", statistic="mean", above=1.0), [], Course()
    runs = [RunBrief(str(n), "w", NOW + n * MINUTE, True, [], {"r": 1 + 0.4 * (-1) ** n}) for n in range(15)]
    for minute in range(14, 24):
        outcome = evaluate("r", rule, runs, None, NOW + minute * MINUTE, 0, course)
        states.append(outcome.state.state)
        course = Course(bool(outcome.problem), outcome.turning)
    assert set(states) == {"ok"}


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        pytest.param([2, 0.5, 0.5, 0.5], "firing firing firing ok", id="a clear breach fires at once"),
        pytest.param([1.05, 1.05, 1.05], "ok ok firing", id="a slight one waits"),
        pytest.param([2, 0.95, 0.95, 0.95, 0.95], "firing " * 5, id="just inside is no recovery"),
        pytest.param([2, 0.5, 2, 0.5, 0.5], "firing " * 5, id="a relapse restarts the hold"),
    ],
)
def test_hold_time_and_recovery_margin(levels, expected):
    rule, states, course = LiveRule(metric="latency", statistic="mean", above=1.0, min_runs=1), [], Course()
    for step, level in enumerate(levels):
        now = NOW + 3 * step * MINUTE
        outcome = evaluate("r", rule, [RunBrief("1", "w", now, True, [], {"r": level})], None, now, 0, course)
        states.append(outcome.state.state)
        course = Course(bool(outcome.problem), outcome.turning)
    assert states == expected.split()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            '[rules.fine]\ngauge = "g"\nbelow = 1\n[rules.slow]\nmetric = "latency"',
            "needs 'above' or 'below' - at rules.slow",
        ),
        ('[rules.slow]\nmetric = "latency"\nabove = "1500ms"', "at rules.slow.above"),
        ('[rules.slow]\nmetric = "latnecy"\nabove = 1', "Did you mean 'latency'?"),
        ('[rules.shape]\nschema = "missing.json"', "missing.json: cannot be read"),
        ("[privacy]\npattern = []", "Did you mean 'patterns'?"),
    ],
)
def test_a_faulty_rule_is_refused_by_name(whobroke, tmp_path, text, said):
    (tmp_path / "whobroke.toml").write_text(text)
    done = whobroke("import", "-", stdin=line(small_run(1)).encode())
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
