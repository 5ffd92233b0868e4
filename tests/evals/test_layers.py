"""What only the three layers together show, on simulated agents whose true rates are known."""

import json
import runpy
from pathlib import Path

import pytest

from tests.evals.apps import PRICES, chance, think
from whobroke import agent
from whobroke.evals import Audit, Case, Component, Suite, chain, checks, retry, router, run, vote

EXAMPLE = Path(__file__).parents[2] / "examples/lossy_handoff.py"


def numbered(start, count=300):
    return [Case({"n": n}, f"ok {n}") for n in range(start, start + count)]


def solver(name, wrong):
    @agent(name)
    def solve(task):
        think()
        return f"{'no' if wrong(task['n']) else 'ok'} {task['n']}"

    return solve


def right(input, output):
    return output == f"ok {input['n']}"


def report_of(target, agents, check=right, **options):
    parts = [Component(name, target=each, cases=numbered(1000), checks=[check]) for name, each in agents.items()]
    return run(Suite("s", target=target, components=parts, **{"cases": numbered(0)} | options)).report


def test_the_example_names_its_hand_off_and_without_the_loss_has_no_gap():
    suites = runpy.run_path(str(EXAMPLE))
    lossy, intact = (run(suites[name]).report for name in ("lossy", "intact"))
    found = lossy["prediction"]
    assert (found["predicted"], found["observed"]["value"]) == pytest.approx((0.73, 0.55), abs=0.02)
    assert [(seam["kind"], seam["sender"], seam["receiver"]) for seam in found["seams"]] == [
        ("handoff", "reader", "pricer")
    ]
    assert "no `discount`" in lossy["warnings"][0]
    assert (intact["prediction"]["verdict"], intact["prediction"]["seams"], intact["warnings"]) == ("no_gap", [], [])


@pytest.mark.parametrize(
    ("topology", "reliability"),
    [
        (chain("a", "b", "untested"), 0.72),
        (vote("a", "a", "a"), 0.972),
        (vote("a", "b", needs=1), 0.98),
        (retry(chain("a", "b"), attempts=2), 1 - 0.28**2),
        (router("a", "b", "untested", shares=[3, 1]), 0.9 * 0.85),
    ],
)
def test_what_a_topology_promises(topology, reliability):
    assert topology.reliability({"a": 0.9, "b": 0.8}) == pytest.approx(reliability)


@pytest.mark.parametrize("check", [right, checks.exact()], ids=["judged in place", "by their answers"])
@pytest.mark.parametrize("together", [False, True])
def test_a_vote_is_inferred_and_correlated_errors_are_named(together, check):
    Path("whobroke.toml").write_text(PRICES)
    voters = {name: solver(name, lambda n, name=name: chance(0.25, n, together or name)) for name in "abc"}

    def majority(task):
        answers = [each(task) for each in voters.values()]
        return max(answers, key=answers.count)

    found = report_of(majority, voters, check, cases=numbered(0, 600))["prediction"]
    assert found["topology"] == "vote(a, b, c; 2 needed)"
    assert [seam["kind"] for seam in found["seams"]] == ["correlated_errors"] * together
    assert found["redundancy"][0]["usd"] == pytest.approx(0.2)


@pytest.mark.parametrize("declared", [None, chain("a")])
def test_a_retry_is_inferred_or_else_found_as_the_redundancy(declared):
    tries = iter(range(10**6))
    solve = solver("a", lambda n: chance(0.4, next(tries)))

    def insisting(task):
        return next((answer for _ in range(3) if (answer := solve(task)).startswith("ok")), "no")

    report = report_of(insisting, {"a": solve}, topology=declared, concurrency=1)
    found = report["prediction"]
    assert (found["topology"], found["verdict"]) == (
        ("a", "higher") if declared else ("retry(a, 3 attempts)", "no_gap")
    )
    assert found["redundancy"][0]["tokens"] == pytest.approx(56, abs=12)
    assert report["lucky"]["rate"]["passed"] == 0


def tracker(misled):
    """The router's own cases are easy. Among the real ones, it is misled by so many."""

    @agent
    def triage(task):
        return ["even", "odd"][(task["n"] + (task["n"] < 1000 and chance(misled, task["n"]))) % 2]

    workers = {name: solver(name, lambda n, own=own: n % 2 != own) for own, name in enumerate(["even", "odd"])}
    parts = [Component(name, target=w, cases=numbered(1000)[own::2]) for own, (name, w) in enumerate(workers.items())]
    routed = [Case(case.input, ["even", "odd"][case.input["n"] % 2]) for case in numbered(1000)]
    return Suite(
        "desk",
        target=lambda task: workers[triage(task)](task),
        cases=[Case(case.input, case.expected, route=[["even", "odd"][case.input["n"] % 2]]) for case in numbered(0)],
        checks=[checks.exact(), checks.route()],
        components=[Component("triage", target=triage, cases=routed), *parts],
        audit=Audit("even", "odd", share=0.5),
    )


@pytest.mark.parametrize("misled", [0, 0.3])
def test_misrouting_and_the_audit(misled):
    report = run(tracker(misled)).report
    found, audit = report["prediction"], report["routing_audit"]
    assert found["topology"].startswith("triage > (")
    assert [(seam["kind"], seam["sender"]) for seam in found["seams"]] == [("misrouting", "triage")] * bool(misled)
    assert audit["better"]["interval"][0] <= misled <= audit["better"]["interval"][1]
    assert (audit["agents_saved"], audit["model_calls_saved"]) == (1, 1)
    assert 120 < audit["better"]["trials"] < 180


def test_a_summary_that_drops_a_number_is_the_seam_and_not_the_agent_after_it():
    intake = agent("intake")(lambda text: f"The user says: {text}")
    clerk = agent("clerk")(lambda note: note.split()[-1])
    writer = agent("writer")(lambda number: f"Order {number}")

    def app(text):
        note = intake(text)
        return writer(clerk(note[:30] if chance(0.3, text) else note))

    texts = {n: f"please look at my order {n}" for n in range(100, 400)}
    parts = [
        Component("clerk", target=clerk, cases=[Case(text, str(n)) for n, text in texts.items()]),
        Component("writer", target=writer, cases=[Case(str(n), f"Order {n}") for n in texts]),
    ]
    cases = [Case(text, f"Order {n}") for n, text in texts.items()]
    found = run(Suite("s", target=app, cases=cases, components=parts)).report["prediction"]
    assert [(seam["sender"], seam["receiver"]) for seam in found["seams"]] == [("intake", "clerk")]
    assert found["unmeasured"] == ["intake"]


def test_a_gap_with_no_mark_names_no_seam():
    solve = solver("a", lambda n: n < 1000 and n % 2)
    found = report_of(solve, {"a": solve}, checks.exact())["prediction"]
    assert (found["verdict"], found["seams"]) == ("lower", [])


def test_lucky_runs_and_the_agent_that_makes_up_for_them():
    sloppy = solver("sloppy", lambda n: n % 4 == 0)
    mender = agent("mender")(lambda text: think() or text.replace("no", "ok"))
    report = report_of(lambda task: mender(sloppy(task)), {"sloppy": sloppy})
    assert (report["lucky"]["rate"]["value"], report["lucky"]["broken"]) == (0.25, {"agent sloppy": 75})
    assert report["prediction"]["verdict"] == "higher"
    assert [(each["agents"], each["tokens"]) for each in report["prediction"]["redundancy"]] == [(["mender"], 100)]


def test_numbers_are_judged_in_place_as_they_are_alone():
    double = agent("double")(lambda n: n * 2 + (n % 5 == 0))
    cases = [Case(n, n * 2) for n in range(10)]
    part = Component("double", target=double, cases=cases, checks=[lambda input, output: output == input * 2])
    (rates,) = run(Suite("s", target=double, cases=cases, components=[part])).report["components"]
    assert rates["alone"]["value"] == rates["in_place"]["value"] == 0.8


@pytest.mark.parametrize(("stated", "verdict"), [(0.95, "overconfident"), (0.75, "no_gap"), (0.4, "underconfident")])
def test_cost_per_success_and_stated_confidence(stated, verdict):
    Path("whobroke.toml").write_text(PRICES)
    solve = solver("a", lambda n: n % 4 == 0)
    suite = Suite(
        "s",
        target=lambda task: json.dumps({"answer": solve(task), "confidence": stated}),
        cases=numbered(0, 100),
        checks=[checks.exact(field="answer")],
    )
    report = run(suite).report
    assert report["cost"]["usd_per_success"] == pytest.approx(0.1 / 0.75)
    assert report["confidence"]["verdict"] == verdict
    assert report["confidence"]["brier"] == pytest.approx(0.75 * (1 - stated) ** 2 + 0.25 * stated**2)
