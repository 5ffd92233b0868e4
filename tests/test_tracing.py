"""`agent`, `tool` and `score` through the real SDK, and back in through `ingest`."""

import asyncio
import subprocess
import sys
from contextlib import nullcontext
from contextvars import copy_context

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from tests.spans import edges, read
from whobroke import agent, score, tool, tracing


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return lambda: read(tmp_path, encode_spans(exporter.get_finished_spans()).SerializeToString())[0]


def job():
    return trace.get_tracer("app").start_as_current_span("job")


def test_sync_code(recorded):
    @tool
    def lookup(order):
        raise TimeoutError("late")

    @agent("finder", version="3")
    def find(request):
        with pytest.raises(TimeoutError):
            lookup(7)
        score("found", False)
        return {"items": []}

    with job():
        found = find({"order": 7})
        with agent("writer", input=found) as turn:
            turn.output = "Nothing."
        score("tone", "pass")
    (run,) = recorded()
    assert (run.status, edges(run), run.handoffs[0].payload) == ("ok", [("finder", "writer", "pass")], {"items": []})
    assert (run.turns[0].input, run.turns[0].setup.version, run.output) == ({"order": 7}, "3", "Nothing.")
    assert [(call.name, call.arguments, call.error) for call in run.calls] == [
        ("lookup", {"order": 7}, "TimeoutError: late")
    ]
    assert {(each.name, each.value, each.agent) for each in run.scores} == {("found", 0, "finder"), ("tone", 1, None)}


def test_concurrent_async_runs_stay_apart(recorded):
    @tool
    async def wait(name):
        await asyncio.sleep(0)

    @agent
    async def worker(name):
        await wait(name)
        return name

    async def both():
        return await asyncio.gather(worker("a"), worker("b"))

    assert asyncio.run(both()) == ["a", "b"]
    assert sorted((run.output, run.calls[0].arguments["name"]) for run in recorded()) == [("a", "a"), ("b", "b")]


def test_streams_are_recorded_whole_and_do_not_adopt_their_consumers_spans(recorded):
    @agent
    def speaker():
        yield from ("Hel", "lo")

    @agent
    async def echo():
        yield "Bye"

    async def listen():
        return [part async for part in echo()]

    with job() as root:
        assert [trace.get_current_span() for _ in speaker()] == [root, root]
        assert asyncio.run(listen()) == ["Bye"]
    assert [turn.output for turn in recorded()[0].turns] == ["Hello", "Bye"]


def test_what_cannot_be_recorded_never_breaks_the_app(recorded, caplog):
    loop = {}
    loop["self"] = loop
    assert agent(lambda given: given)(loop) is loop
    score("broken", None)
    assert len(caplog.records) == 3
    assert recorded()[0].turns[0].output is None


def test_a_score_after_its_span_has_ended_is_kept_and_adds_no_time(recorded):
    with job():
        context = agent("finder")(copy_context)()
    (before,) = recorded()
    context.run(score, "found", 1)
    (run,) = recorded()
    assert [(each.name, each.agent) for each in run.scores] == [("found", "finder")]
    assert (run.end, run.turns) == (before.end, before.turns)


@pytest.mark.parametrize(("case", "warnings"), [("no span", 1), ("not sampled", 0), ("switched off", 0)])
def test_a_score_that_cannot_be_recorded_is_reported_once(monkeypatch, caplog, case, warnings):
    tracing._warn_of_lost_scores.cache_clear()
    monkeypatch.setenv("OTEL_SDK_DISABLED", str(case == "switched off"))
    tracer = TracerProvider(ALWAYS_OFF, shutdown_on_exit=False).get_tracer("app")
    with nullcontext() if case == "no span" else tracer.start_as_current_span("job"):
        score("correct", 1)
        score("polite", 1)
    assert ["the score was not recorded" in message for message in caplog.messages] == [True] * warnings


def test_content_can_be_left_out(recorded, monkeypatch):
    agent("a", content=False)(lambda text: text)("secret")
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "NO_CONTENT")
    agent("b")(lambda text: text)("secret")
    assert [(run.input, run.output) for run in recorded()] == [(None, None)] * 2


def test_importing_loads_nothing_heavy():
    code = "import sys\nfrom whobroke import agent\nprint(*{'numpy', 'opentelemetry.sdk'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""
