"""The same checks on recorded traces, on a store and in the service."""

import json
from pathlib import Path

import pytest

from tests.scripts import Does, Use, spans_of
from tests.servers import eventually, small_run
from tests.spans import request
from whobroke import tool
from whobroke.evals import Component, Suite, checks, recorded_cases, run, run_on_traces
from whobroke.model.settings import Settings
from whobroke.monitor.effect_size import better_low

SUITE = """
from whobroke import agent
from whobroke.evals import *

intake = agent("intake")(lambda trip: {"constraints": ["a"]})
writer = agent("writer")(lambda plan: {"answer": "yes"})
def whole(output):
    assert output["constraints"]

suite = Suite(
    "trips",
    target=lambda trip: writer(intake(trip)),
    cases=[Case({"to": n}, labels={"region": "eu"}) for n in range(12)],
    checks=[checks.exact("yes", field="answer", name="no_error"), checks.carries("constraints"), JUDGE],
    components=[Component("intake", checks=[whole])],
)
"""


def live_runs(count=20, at=0):
    """In every fourth, `intake` loses the constraints."""
    gave, root = (lambda n: {"constraints": ["a"] * bool(n % 4)}), {"app.region": "us"}
    return request([s for n in range(1, count + 1) for s in small_run(n, at and at + n, gave=gave(n), root=root)])


@pytest.fixture
def traces():
    Path("suite.py").write_text(SUITE.replace(", JUDGE", ""))
    Path("traces.json").write_text(json.dumps(live_runs(at=60)))
    return "traces.json"


def test_from_pytest(traces):
    part = Component("intake", checks=[lambda output: bool(output["constraints"])])
    found = run_on_traces(Suite("s", checks=[checks.carries("constraints")], components=[part]), traces)
    assert found.report["components"][0]["in_place"]["value"] == 0.75
    found.require(0.75)
    with pytest.raises(AssertionError, match="`constraints` is empty from intake to writer"):
        found.require(0.8)
    assert {case.input for case in recorded_cases(traces, agent="intake", where={"region": "us"})} == {"a trip"}


def test_a_failure_becomes_a_case_once(traces, whobroke):
    words = "eval", "cases", traces, "--id", f"{4:032x}", "--agent", "intake", "--keep-output", "--json"
    assert [whobroke(*words).json["added"] for _ in range(2)] == [1, 0]
    (case,) = Suite("s", cases="cases.jsonl").cases
    assert (case.input, case.expected, case.labels) == ("a trip", {"constraints": []}, {"region": "us"})
    assert "There are intake and writer" in whobroke("eval", "cases", traces, "--agent", "intak").stderr


@pytest.mark.parametrize("stored", [False, True])
def test_a_case_keeps_its_conversation_and_its_tools_results(whobroke, stored):
    def turn(n):
        work = Does("clerk", Use("stock", {"item": n}, f"{n} left"), says=f"answer {n}")
        return spans_of(f"question {n}", work, number=n, at=100 * n, attributes={"session.id": "s", "app.last": n == 3})

    Path("t.json").write_text(json.dumps(request([each for n in (1, 2, 3) for each in turn(n)])))
    source = [] if stored and whobroke("import", "t.json") else ["t.json"]
    whobroke("eval", "cases", *source, "--where", "last=true")
    stock, seen = tool("stock")(lambda item, unit="box": "the real tool"), []

    def clerk(question, history):
        seen.append((question, [each["content"] for each in history], stock(3), stock(3, "crate")))

    for recorded in (True, False):
        run(Suite("s", target=clerk, cases="cases.jsonl", recorded_tools=recorded))
    earlier = ["question 1", "answer 1", "question 2", "answer 2"]
    assert seen == [("question 3", earlier, first, "the real tool") for first in ("3 left", "the real tool")]
    assert "earlier turns were not used" in run(Suite("s", target=str, cases="cases.jsonl")).report["warnings"][0]


def test_cases_are_held_against_live_inputs(traces, whobroke):
    report = whobroke("eval", "run", "suite.py", "--live", traces, "--json").json
    (rates,), (warning,) = report["components"], report["warnings"]
    assert (rates["in_place"]["value"], rates["live"]["value"]) == (1, 0.75)
    assert "there is no `to` (a number) in 20 of 20" in warning


def test_saving_adds_just_the_scores_that_are_lacking(traces, whobroke, model):
    def added(*more):
        return int(whobroke("eval", "score", "suite.py", "--save", *more).stderr.partition("Added ")[2].split()[0])

    whobroke("import", traces)
    assert (added(), added()) == (60, 0)
    Path("suite.py").write_text(
        SUITE.replace("JUDGE", f"Judge('Good.', model='m', base_url='{model.url}', cache=False)")
    )
    usual, model.answer = model.answer, lambda *_: "No idea."
    assert added() == 0
    model.answer = usual
    assert (added("--max-calls", 5), added(), len(model.requests)) == (5, 15, 40)
    assert len(whobroke("runs", "--json").json["runs"][0]["scores"]) == 4
    assert not better_low("passes_no_error", Settings())


def test_the_service_scores_a_sample_within_its_cap(model, serve):
    Path("suite.py").write_text(
        SUITE.replace("JUDGE", f"Judge('Good.', model='house', base_url='{model.url}', cache=False)")
    )
    prices = "[prices.house]\ninput = 1000\noutput = 0\n"
    service = serve(settings=f'{prices}[evals.trips]\nsuite = "suite.py"\nshare = 0.5\nmax_usd_per_day = 3\n')
    service.post("/v1/traces", live_runs(40, at=60))

    def scores():
        runs = (service.get(f"runs/{each['id']}") for each in service.get("runs")["items"])
        return [(score["name"], score["agent"]) for each in runs for score in each["scores"]]

    (notice,) = eventually(lambda: service.get("notices")["items"])
    assert (notice["kind"], notice["evidence"][0][:33]) == ("judge_stopped", "It has spent $3.00 of today's $3.")
    service.measured()
    found = scores()
    assert 12 <= found.count(("passes_carries", None)) == found.count(("passes_whole", "intake")) <= 28
    assert found.count(("passes_judge", None)) == len(model.requests) == 3


def test_a_suite_that_cannot_load_shows_and_does_not_stop_the_service(serve):
    Path("suite.py").write_text("import nowhere")
    service = serve(settings='[evals.trips]\nsuite = "suite.py"\n')
    (notice,) = eventually(lambda: service.get("notices")["items"])
    assert (notice["kind"], service.http.get("/healthz").status_code) == ("broken_suite", 200)
    assert "suite.py:1: ModuleNotFoundError" in notice["evidence"][0]
    service.post("/v1/traces", live_runs(1))
