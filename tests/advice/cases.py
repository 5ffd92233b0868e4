"""For each recipe, an app that lacks what it adds, and the place in that app where a user would put it."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.advice import apps
from tests.advice.apps import App, code_of
from tests.advice.backend import ANSWER, TOKENS_IN, TOKENS_OUT
from whobroke.report.recipes import ANY_APP, CONNECTING, RECIPES, recipe

CONNECTED = {
    "LangGraph": (apps.LANGGRAPH, "connect"),
    "OpenAI Agents": (apps.OPENAI_AGENTS, "instrument"),
    "Pydantic AI": (apps.PYDANTIC_AI, "connect"),
    "CrewAI": (apps.CREWAI, "connect"),
    "AutoGen": (apps.AUTOGEN, "connect"),
    "Google ADK": (apps.GOOGLE_ADK, "connect"),
    "LlamaIndex": (apps.LLAMAINDEX, "connect"),
    "smolagents": (apps.SMOLAGENTS, "connect"),
    "Strands": (apps.STRANDS, "connect"),
    "No framework": (apps.NO_FRAMEWORK, "agent"),
}
"""The app for each of the connect page's recipes, and its slot."""


class Case(NamedTuple):
    lack: str
    key: str
    app: App
    slot: str | None = None
    """None for a recipe that only sets variables."""
    before: str | None = ""
    """What the slot holds while the app has the lack. None if this library cannot be made to have it."""
    around: str = "{}"
    """The slot's code, with `{}` for the recipe."""


def without_connecting(app, slot="connect"):
    """It keeps one span of its own, or it would send nothing."""
    return app, slot, "import whobroke\nwith whobroke.agent('researcher'): pass"


TRACED_CLIENT = code_of(RECIPES["model calls"][ANY_APP])
PLAIN = apps.NO_FRAMEWORK.with_code(connect=TRACED_CLIENT)
AROUND_THE_AGENT = "work = lambda: research(question)\n{}"
UNNAMED = "research = lambda question: work()"
STREAMED = PLAIN.with_code(
    work='$stream\nanswer = "".join(c.choices[0].delta.content or "" for c in stream if c.choices)'
)
AGENTS_STREAMED = apps.OPENAI_AGENTS.with_code(
    call="async for _ in Runner.run_streamed(agent, question).stream_events(): pass"
)
MANY_ATTRIBUTES = PLAIN.with_code(
    inside="from opentelemetry import trace\ntrace.get_current_span().set_attributes({f'n{n}': n for n in range(200)})"
)
HIDDEN = {f"{tool}_HIDE_{part}": "true" for tool in ("OPENINFERENCE", "LANGSMITH") for part in ("INPUTS", "OUTPUTS")}
IN_JS_SPAN = """const { trace: api } = await import("@opentelemetry/api");
await api.getTracer("app").startActiveSpan("job", async (span) => { await answer(question);
{}
span.end(); });"""

CASES = [
    Case("agents", "LangGraph", apps.LANGGRAPH, "agent", None),
    Case("agents", "OpenAI Agents", apps.OPENAI_AGENTS, "agent", None),
    Case("agents", "CrewAI", apps.CREWAI, "connect", TRACED_CLIENT),
    Case("agents", "AutoGen", apps.AUTOGEN, "agent", None),
    Case("agents", "Google ADK", apps.GOOGLE_ADK, "agent", None),
    Case("agents", "Pydantic AI", apps.PYDANTIC_AI.with_code(connect=""), "agent", None),
    Case("agents", "LlamaIndex", apps.LLAMAINDEX, "agent", None),
    Case("agents", "smolagents", apps.SMOLAGENTS, "agent", None),
    Case("agents", "Strands", apps.STRANDS, "agent", None),
    *(
        Case("agents", "Vercel AI", app, "options", "experimental_telemetry: { isEnabled: true },")
        for app in apps.VERCEL
    ),
    Case("agents", "Langfuse", apps.LANGFUSE, "agent", UNNAMED),
    Case("agents", "MLflow", apps.MLFLOW, "agent", UNNAMED),
    Case("agents", "LangSmith", apps.TRACEABLE, "agent", UNNAMED),
    Case("agents", ANY_APP, PLAIN, "agent", UNNAMED),
    Case("model calls", "LangGraph", *without_connecting(apps.LANGGRAPH)),
    Case("model calls", "OpenAI Agents", *without_connecting(apps.OPENAI_AGENTS, "instrument")),
    Case("model calls", "Pydantic AI", *without_connecting(apps.PYDANTIC_AI)),
    Case("model calls", "LlamaIndex", *without_connecting(apps.LLAMAINDEX)),
    Case("model calls", "smolagents", *without_connecting(apps.SMOLAGENTS)),
    Case("model calls", ANY_APP, apps.NO_FRAMEWORK, "connect"),
    Case("model calls", "LangSmith", apps.TRACEABLE, "connect"),
    Case("model calls", "MLflow", apps.MLFLOW, "connect"),
    Case("model calls", ANY_APP, apps.LANGFUSE, "client", around="{}\nfrom openai import OpenAI"),
    Case("model calls", ANY_APP, apps.AUTOGEN, "connect"),
    Case(
        "tokens",
        "LangGraph",
        apps.LANGGRAPH.with_code(call='list(graph.stream(state, stream_mode="messages"))'),
        "model",
        "model = ChatOpenAI(model=model_name)",
    ),
    Case("tokens", "OpenAI Agents", AGENTS_STREAMED, "settings"),
    Case("tokens", "LlamaIndex", apps.LLAMAINDEX, "model", "llm = OpenAI(model=model_name)"),
    Case(
        "tokens",
        ANY_APP,
        STREAMED,
        "stream",
        "stream = client.chat.completions.create(model=model_name, messages=messages, stream=True)",
    ),
    Case(
        "payloads",
        "OpenAI Agents",
        apps.OPENAI_AGENTS.with_env(OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA="false"),
        "call",
        "await Runner.run(agent, question)",
    ),
    Case(
        "payloads",
        "Pydantic AI",
        apps.PYDANTIC_AI,
        "connect",
        "import pydantic_ai as ai\nai.Agent.instrument_all(ai.InstrumentationSettings(include_content=False))",
    ),
    *(
        Case(
            "payloads",
            "Vercel AI",
            app,
            "options",
            "experimental_telemetry: { isEnabled: true, recordInputs: false, recordOutputs: false },",
        )
        for app in apps.VERCEL
    ),
    Case("payloads", "OpenInference", apps.LANGGRAPH.with_env(**HIDDEN)),
    Case("payloads", "LangSmith", apps.LANGSMITH.with_env(**HIDDEN)),
    Case("payloads", ANY_APP, apps.ANTHROPIC),
    Case("payloads", ANY_APP, apps.GOOGLE_ADK),
    Case("payloads", ANY_APP, apps.OPENTELEMETRY_GENAI),
    Case("payloads", ANY_APP, apps.OPENLLMETRY.with_env(TRACELOOP_TRACE_CONTENT="false")),
    Case("scores", "Langfuse", apps.LANGFUSE, "inside"),
    Case("scores", "MLflow", apps.MLFLOW, "inside"),
    Case("scores", "LangSmith", apps.LANGSMITH, "inside"),
    *(Case("scores", "Vercel AI", app, "call", around=IN_JS_SPAN) for app in apps.VERCEL),
    Case("scores", ANY_APP, PLAIN, "inside"),
    Case("scores", ANY_APP, apps.LANGGRAPH_NODE, "inside"),
    Case("labels", "LangGraph", apps.LANGGRAPH, "call", "graph.invoke(state)"),
    *(Case("labels", "Vercel AI", app, "call", "await answer(question);") for app in apps.VERCEL),
    Case("labels", "OpenInference", PLAIN, "call", "work()"),
    Case("labels", "GenAI", PLAIN, "call", "research(question)", AROUND_THE_AGENT),
    Case("labels", "MLflow", apps.MLFLOW, "inside"),
    Case("labels", "Langfuse", apps.LANGFUSE, "call", "research(question)", AROUND_THE_AGENT),
    Case("labels", "LangSmith", apps.TRACEABLE, "call", "research(question)", AROUND_THE_AGENT),
    Case("labels", ANY_APP, apps.NO_FRAMEWORK, "call", "research(question)", AROUND_THE_AGENT),
    Case("versions", "LangSmith", apps.TRACEABLE),
    Case("versions", ANY_APP, apps.LANGFUSE),
    Case("versions", ANY_APP, apps.MLFLOW),
    Case("versions", ANY_APP, PLAIN),
    Case("dropped attributes", ANY_APP, MANY_ATTRIBUTES),
]


def cases(*, in_peers):
    chosen = [case for case in CASES if bool(case.app.peer) == in_peers]
    return [pytest.param(case, id=f"{case.lack}, {case.key or 'any app'}") for case in chosen]


def frameworks(*, in_peers):
    return [name for name, (app, _) in CONNECTED.items() if bool(app.peer) == in_peers]


def check_connecting(bench, framework):
    app, slot = CONNECTED[framework]
    lines = CONNECTING[framework]
    sent = bench.run(app.with_code(**{slot: code_of(lines)}), lines)
    (workflow,), (run,) = bench.ask("doctor", *sent)["workflows"], bench.ask("runs", *sent)["runs"]
    assert (run["agents"], run["llm_calls"]) == (["researcher"], 1)
    assert (run["input_tokens"], run["output_tokens"]) == (TOKENS_IN, TOKENS_OUT)
    assert {lack["kind"] for lack in workflow["missing"]} <= {"scores", "labels", "versions", "history"}


def check_recipe(bench, case):
    """Without the recipe `doctor` reports the lack. With it, `doctor` does not, and the run has the right value."""
    lines, advised = RECIPES[case.lack][case.key], []
    kind = "attributes" if case.lack == "dropped attributes" else case.lack.replace(" ", "_")
    if case.before is not None:
        sent = bench.run(_filled(case, case.before))
        (workflow,) = bench.ask("doctor", *sent)["workflows"]
        advised = [lack["add"] for lack in workflow["missing"] if lack["kind"] == kind]
        assert advised, workflow
        assert not (case.lack == "payloads" and _holds_the_answer(sent))

    commit = _commit(bench.shell_folder) if case.lack == "versions" else None
    sent = bench.run(_filled(case, code_of(lines)), lines)
    (workflow,), (run,) = bench.ask("doctor", *sent)["workflows"], bench.ask("runs", *sent)["runs"]
    assert kind not in [lack["kind"] for lack in workflow["missing"]]
    # An app that is not traced at all shows its framework only afterwards.
    assert lines in [*advised, recipe(case.lack, workflow["frameworks"] + workflow["dialects"])]
    assert not re.search("Traceback|deprecated", bench.output)
    found, wanted = {
        "agents": (run["agents"], ["researcher"]),
        "model calls": (run["llm_calls"], 1),
        "tokens": ((run["input_tokens"], run["output_tokens"]), (TOKENS_IN, TOKENS_OUT)),
        "payloads": (case.lack == "payloads" and _holds_the_answer(sent), True),
        "scores": ([(score["name"], score["value"]) for score in run["scores"]], [("correct", 1)]),
        "labels": (run["labels"].get("region"), "eu"),
        "versions": (run["version"], commit),
        "dropped attributes": (run["gaps"], []),
    }[case.lack]
    assert found == wanted


def _holds_the_answer(sent):
    return any(ANSWER.encode() in path.read_bytes() for path in Path(*sent).iterdir())


def _filled(case, code):
    if case.slot is None:
        return case.app
    imports = [line for line in code.splitlines() if case.app.language == "js" and line.startswith("import ")]
    code = "\n".join(line for line in code.splitlines() if line not in imports)
    slots = {case.slot: case.around.replace("{}", code)} | ({"imports": "\n".join(imports)} if imports else {})
    return case.app.with_code(**slots)


def _commit(folder):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "First"], ["rev-parse", "--short", "HEAD"]):
        done = subprocess.run(git + words, cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()
