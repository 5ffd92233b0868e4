import json

import pytest

from tests.servers import small_run
from tests.spans import line, one_run, span
from whobroke.measure.readings import Reader
from whobroke.measure.record import RuleReading, RunBrief, record_of
from whobroke.model.clock import DAY, HOUR, MINUTE
from whobroke.model.live_settings import LiveRule
from whobroke.model.problem import Gauge
from whobroke.model.settings import Settings
from whobroke.monitor.detectors.rule import evaluate
from whobroke.monitor.detectors.silence import traffic_stopped

NOW = 100 * DAY


def brief(number, end, value, workflow="w", group="", component="", whole=True):
    return RunBrief(
        str(number), workflow, end, whole, {"r": RuleReading(group, {} if value is None else {component: value})}
    )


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
    read = max(readings["r"].values.values(), default=None) if readings else "does not apply"
    assert read == pytest.approx(value, abs=0.005)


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
    briefs = [brief(n, NOW - (len(values) - n - 1) * MINUTE, v) for n, v in enumerate(values)]
    outcome = evaluate("r", LiveRule(metric="latency", **rule), briefs, None, NOW, 0, {})
    assert (outcome.state.state, next((each.kind for each in outcome.problems), None)) == (state, told)


def test_a_busy_workflow_does_not_dilute_a_rule_in_another():
    briefs = [*(brief(n, NOW, 0, "busy") for n in range(200)), *(brief(n, NOW, 1, "small") for n in range(6))]
    (problem,) = evaluate("r", LiveRule(metric="error", above=0, share=0.5), briefs, None, NOW, 0, {}).problems
    assert (problem.key, problem.workflows) == ("r", ["small"])


def test_each_group_fires_apart_and_one_that_has_gone_ends():
    rule = LiveRule(metric="error", above=0, share=0.5, group_by="customer")
    briefs = [brief(n, NOW, n % 50 < 2, group=f"c{n % 50}") for n in range(500)]
    outcome = evaluate("r", rule, briefs, None, NOW, 0, {})
    assert [each.key for each in outcome.problems] == ["r (customer = c0)", "r (customer = c1)"]
    few = evaluate("r", rule, [brief(1, NOW + HOUR, 0, group="c0")], None, NOW + HOUR, 0, outcome.courses)
    assert (few.problems, few.unjudged) == ([], ["r (customer = c0)"])


@pytest.mark.parametrize(
    ("group_by", "title"),
    [
        (None, "Rule r: tool:*/call_latency is above 2, for search"),
        ("component", "Rule r (component = search): tool:*/call_latency is above 2"),
    ],
)
def test_a_rule_names_the_component_that_its_wildcard_matched(group_by, title):
    briefs = [RunBrief(str(n), "w", NOW, True, {"r": RuleReading("", {"mail": 1, "search": 5})}) for n in range(5)]
    rule = LiveRule(metric="tool:*/call_latency", above=2, group_by=group_by)
    (problem,) = evaluate("r", rule, briefs, None, NOW, 0, {}).problems
    assert (problem.title, problem.components) == (title, ["search"])


def test_a_run_that_is_still_going_is_not_held_to_a_rule():
    rule, going = LiveRule(documents="docs", below=1), [brief(1, NOW, 0, whole=False)]
    assert [evaluate("r", rule, going, None, NOW + m * MINUTE, 0, {}).state.state for m in (1, 6)] == [
        "waiting",
        "firing",
    ]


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
    assert evaluate("r", LiveRule(gauge="g", below=0.98), [], gauge, NOW, 0, {}).state.state == state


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
    rule, states, course = LiveRule(metric="latency", statistic="mean", above=1.0), [], {}
    runs = [brief(n, NOW + n * MINUTE, 1 + 0.4 * (-1) ** n) for n in range(15)]
    for minute in range(14, 24):
        outcome = evaluate("r", rule, runs, None, NOW + minute * MINUTE, 0, course)
        states.append(outcome.state.state)
        course = outcome.courses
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
    rule, states, course = LiveRule(metric="latency", statistic="mean", above=1.0, min_runs=1), [], {}
    for step, level in enumerate(levels):
        now = NOW + 3 * step * MINUTE
        outcome = evaluate("r", rule, [brief(1, now, level)], None, now, 0, course)
        states.append(outcome.state.state)
        course = outcome.courses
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
