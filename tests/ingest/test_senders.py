"""Real recordings and reported habits, against their right values.

The recordings are of Agent Framework 1.26, Agno 3.1, Braintrust 0.48, Genkit 1.42, Haystack 3.4, LangGraph 1.3,
Logfire 6.2, Mastra 1.71, Opik 2.2, Semantic Kernel 1.45, and the Vercel AI SDK 6.0 and 7.0.
"""

import json
from pathlib import Path

import pytest

from whobroke.ingest.assemble import assemble
from whobroke.ingest.files import Reading, read_runs, read_telemetry
from whobroke.ingest.shapes import Shaper
from whobroke.model.settings import Settings
from whobroke.report.runs_json import run_json
from whobroke.signals.cost import totals

DATA = Path(__file__).parents[1] / "data"
REPORTED = json.loads((DATA / "reported/values.json").read_text())
IN_A_ROW, DELEGATED, THREE = ["clerk", "writer"], ["lead", "clerk", "lead"], ["clerk", "checker", "writer"]
SENDERS = {
    **dict.fromkeys(("agent-framework", "braintrust", "genkit", "haystack", "opik"), IN_A_ROW),
    **dict.fromkeys(("agno", "logfire", "mastra", "semantic-kernel", "vercel-ai-6", "vercel-ai-7"), DELEGATED),
    **dict.fromkeys(("langgraph-claude", "langgraph-prebuilt"), THREE),
}


def recorded(name):
    return list(read_runs([DATA / f"senders/{name}.jsonl.gz"], Settings(), Reading()))


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_habit_gives_the_right_values(name):
    (run,) = read_runs([DATA / "reported" / name], Settings(), Reading())
    seen, wanted = run_json(run, Settings()), dict(REPORTED[name])
    del wanted["why"]
    assert not {finding.kind for finding in seen["findings"]} & set(wanted.pop("findings_exclude", ()))
    for key, value in wanted.items():
        if key == "tool_calls":
            seen[key] = [{field: call[field] for field in value[0]} for call in seen[key]]
        assert seen[key] == (pytest.approx(value) if key == "cost_usd" else value), key


@pytest.mark.parametrize(("name", "agents"), SENDERS.items())
def test_a_sender_gives_one_run_with_its_agents_its_calls_and_all_that_was_said(name, agents):
    (run,) = recorded(name)
    requests = len(agents) + 1
    assert (run.status, run.agents, totals(run, {})[:3]) == (
        "ok",
        agents,
        (requests, 10_000 * requests, 1000 * requests),
    )
    assert (run.question, run.answer) == ("Where is order A-1042?", "Good news: your order is on its way.")
    (call,) = [call for call in run.calls if call.kind == "tool"]
    assert (run.agent_of(call), call.name[-10:], call.result) == (
        "clerk",
        "find_order",
        "A-1042 left the depot on Monday.",
    )
    assert "A-1042" in str(call.arguments)
    assert next(turn.output for turn in run.turns if turn.agent == "clerk") == "Order A-1042 has shipped."
    if name != "semantic-kernel":  # It sends a model's messages as log records, which were not recorded.
        asking, saying = (call.reply for call in run.calls if call.kind == "model" and run.agent_of(call) == "clerk")
        assert (asking.requests[0][1:], saying.text) == (
            ("find_order", {"order_id": "A-1042"}),
            "Order A-1042 has shipped.",
        )


@pytest.mark.parametrize("name", ["agent-framework", "mastra", "genkit", "opik"])
def test_with_content_off_the_words_are_gone_and_the_counts_stay(name):
    parts = read_telemetry([DATA / f"senders/{name}.jsonl.gz"], Reading(), lambda *_: None)
    Shaper(b"salt").clean(items := [item for part, _ in parts for item in part])
    assert not [word for word in ("A-1042", "depot", "Good news") if word in repr(items)]
    run = assemble([item for item in items if item.trace_id == recorded(name)[0].id], Settings())
    assert (run.agents, totals(run, {})[:3]) == (SENDERS[name], totals(recorded(name)[0], {})[:3])


CUT, REFUSED = "cut_off", "refused"
CLAUDE = [(CUT, 0.0273), (REFUSED, 0.0273), (CUT, 0.0273), (None, 0.0363)]
OPENAI = [(CUT, 0.044), (REFUSED, 0.044), (CUT, 0.044), (REFUSED, 0.044), (None, 0.022), (None, 0.11)]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("openinference", OPENAI + CLAUDE),
        ("langsmith", OPENAI + CLAUDE),
        ("anthropic", CLAUDE),
        ("langfuse", [(how if n in (1, 3) else None, cost) for n, (how, cost) in enumerate(OPENAI + CLAUDE)]),
    ],
)
def test_cut_offs_refusals_tiers_and_cache_lifetimes(name, wanted):
    """Chat Completions and Responses, each cut off and refused; flex; priority. Then Claude at its limit, refusing,
    out of context, and writing to the one-hour cache. Langfuse's handler records no reason but a refusal's text."""
    runs = recorded(f"endings-{name}")
    assert [(run.calls[0].finish, totals(run, {}).cost_usd) for run in runs] == wanted
    assert {totals(run, {})[:3] for run in runs} == {(1, 10_000, 1000)}


@pytest.mark.parametrize("folder", sorted((DATA / "frameworks").iterdir()), ids=lambda folder: folder.name)
def test_every_framework_gives_the_question_the_answer_and_the_tools_result(folder):
    (run,) = read_runs(sorted(folder.glob("tool_retry.*")), Settings(), Reading())
    assert run.question == "Customer C-1042: what is the $49 charge on my card this month?"
    assert run.answer.startswith("Hello, the $49 charge")
    assert [call.result for call in run.calls if call.name == "lookup_invoice"][-1]["invoice"] == "INV-2291"
    assert all(call.reply and (call.reply.text or call.reply.requests) for call in run.calls if call.kind == "model")
    run.drop_payloads()
    assert "INV-2291" not in repr(run)
