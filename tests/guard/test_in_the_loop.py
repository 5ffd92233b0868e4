"""Monitor on what guards record, and `guard try` on what was recorded without them."""

import random
from contextlib import suppress

import pytest

from benchmarks.simulation.traffic import play
from tests.scripts import Does, Think, Use, spans_of
from tests.spans import line
from tests.worlds import at, check, culprits, system
from whobroke.guard import Guard, Refused
from whobroke.measure.readings import Reader
from whobroke.measure.record import record_of
from whobroke.model.limits import Intervention
from whobroke.model.live_settings import LiveRule
from whobroke.model.settings import Settings


def history(action, reason, tool=None):
    """It happens in one run in 100, and from day 10 in 30."""
    rng = random.Random(0)
    for run in play(system(days=13, runs_per_day=120)):
        if rng.random() < (0.3 if run.start > at(10) else 0.01):
            run.guards = (Intervention(action, reason, "So it was.", run.end, "finder", tool),)
        yield run


def test_a_healthy_refusal_is_counted_and_opens_no_incident():
    report = check(history("refused", "over_budget"))
    assert (report.status, report.incidents) == ("nominal", [])
    assert [("over_budget in" in each.text) for each in report.notices if each.kind == "guards"] == [True]


def test_launches_that_go_over_their_cap_open_one():
    (incident,) = check(history("over_cap", "over_cap")).incidents
    assert "run/finding:over_cap" in [each.metric for each in incident.evidence if each.breached]


def test_a_tool_that_falls_back_more_often_is_named():
    report = check(history("degraded", "stale_answer", "search"))
    assert (culprits(report), report.incidents[0].fault) == (["search"], "fallbacks")


@pytest.mark.parametrize("metric", ["tool:search/degraded", "tool:search/degraded:stale_answer", "*/degraded"])
def test_a_rule_reads_a_run_with_no_fallback_as_zero(metric):
    reader, runs = (
        Reader({"r": LiveRule(metric=metric, above=0)}),
        list(history("degraded", "stale_answer", "search"))[-30:],
    )
    readings = [reader.read(run, record_of(run, Settings()).values)["r"] for run in runs]
    assert [max(each.values.values()) for each in readings] == [bool(run.guards) for run in runs]


def test_limits_are_tried_on_recorded_runs(whobroke, tmp_path):
    def turns(count):
        return [Does("ab"[n % 2], Think(1000, 0), says="Not mine, back to you.") for n in range(count)]

    paying = [Does(name, Think(1000, 0), Use("refund", {"customer": "C-7"}, "ok"), says="Paid.") for name in "ac"]
    runs = [spans_of("Help.", *each, number=n, at=1000 * n) for n, each in enumerate((turns(2), turns(10), paying), 1)]
    (tmp_path / "t.jsonl").write_text("".join(map(line, runs)))
    (tmp_path / "whobroke.toml").write_text(
        '[guard]\nmax_hops = 99\nwrites = {refund = "c:{customer}"}\n[prices."gpt-4o-mini"]\ninput = 100\noutput = 0'
    )

    def tried(*options):
        found = whobroke("guard", "try", "t.jsonl", *options, "--json").json
        return (
            {e["reason"]: (e["count"], e["looked_healthy"]) for e in found["effects"]},
            found["saved_usd"],
            found["saved_tokens"],
        )

    assert tried("--max-hops", 3, "--edge", "a,b") == (
        {"max_hops": (1, 0), "second_writer": (1, 0), "peer_forbidden": (1, 0)},
        0.6,
        6000,
    )
    assert tried("--budget-usd", 0.1)[:2] == ({"over_budget": (3, 1)}, 1.1)
    said = whobroke("guard", "try", "t.jsonl", "--max-rounds", 2).stdout
    assert ("WOULD STOP  1 of 3 runs" in said, "$0.50 of $1.40" in said, "ping_pong" in said) == (True, True, True)


@pytest.mark.parametrize("content", ["true", "false"])
def test_a_refusal_reaches_the_store_and_its_page_also_where_no_content_is_kept(
    content, recording, whobroke, serve, tmp_path
):
    with Guard(max_hops=0).run() as run, suppress(Refused):
        run.board.write("plan", "Go <b>on</b>.", agent="boss")
        run.handoff("boss", "clerk")
    service = serve(settings=f"[privacy]\ncontent = {content}")
    whobroke("import", "-", stdin=recording.text.encode())
    service.measured()
    (found,) = service.get("runs")["items"]
    assert [(each["action"], each["reason"], each["agent"]) for each in found["guards"]] == [
        ("stopped", "max_hops", "boss")
    ]
    page = service.http.get(f"/runs/{found['id']}").text
    assert ("<code>max_hops</code>" in page, "<dt>plan</dt>" in page) == (True, content == "true")
