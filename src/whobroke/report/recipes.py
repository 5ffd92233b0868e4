"""Gives the lines of code that add what traces lack, for each framework.

Each is run against its library: see `tests/advice/`.

A recipe is code in one language, or shell commands. Only a `pip install` line may stand among code.
"""

from collections.abc import Collection, Mapping
from typing import Final

ANY_APP: Final = ""


def _openinference(package: str, name: str) -> list[str]:
    return [
        f"pip install openinference-instrumentation-{package.replace('_', '-')}",
        f"from openinference.instrumentation.{package} import {name}Instrumentor",
        f"{name}Instrumentor().instrument()",
    ]


EXPORTER: Final = [
    "pip install opentelemetry-sdk opentelemetry-exporter-otlp-proto-http",
    "from opentelemetry import trace",
    "from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter",
    "from opentelemetry.sdk.trace import TracerProvider",
    "from opentelemetry.sdk.trace.export import BatchSpanProcessor",
    "",
    "provider = TracerProvider()",
    "provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))",
    "trace.set_tracer_provider(provider)",
]
_MODEL_CLIENT: Final = ["# Trace the model's client too. For OpenAI's:", *_openinference("openai", "OpenAI")]
_OWN_AGENT: Final = [
    "from whobroke import agent  # The light install is enough for this: see docs/recording.md.",
    "",
    '@agent("researcher")',
    "def research(question): ...",
]
_MESSAGES: Final = "export OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_AND_EVENT"
_LABELLED_SPAN: Final = [
    "# Around the whole job. The workflow takes its name from this span.",
    "from opentelemetry import trace",
    'with trace.get_tracer("app").start_as_current_span("answer", attributes={"app.region": "eu"}): ...',
]
_JAVASCRIPT_TRACE: Final = 'import { trace } from "@opentelemetry/api";'
_PYDANTIC_AI: Final = ["from pydantic_ai import Agent", "Agent.instrument_all()"]
CONNECTING: Final = {
    "LangGraph": _openinference("langchain", "LangChain"),
    "OpenAI Agents": _openinference("openai_agents", "OpenAIAgents"),
    "Pydantic AI": _PYDANTIC_AI,
    "CrewAI": [*_openinference("crewai", "CrewAI"), *_MODEL_CLIENT],
    "AutoGen": ["# Its agents and tools are traced already.", *_MODEL_CLIENT],
    "Google ADK": ["# It uses the provider above, and records messages only with this:", _MESSAGES],
    "LlamaIndex": _openinference("llama_index", "LlamaIndex"),
    "smolagents": _openinference("smolagents", "Smolagents"),
    "Strands": ["# Nothing more: it uses the provider above."],
    "No framework": ["pip install ./light  # in a clone of whobroke", *_OWN_AGENT, "", *_MODEL_CLIENT],
}
"""What each framework needs once spans are exported."""

RECIPES: Final[Mapping[str, Mapping[str, list[str]]]] = {
    "agents": {
        "LangGraph": ['agent = create_agent(model, tools, name="researcher")'],
        "OpenAI Agents": ['agent = Agent(name="researcher", model=model)'],
        "CrewAI": CONNECTING["CrewAI"],
        "AutoGen": ['agent = AssistantAgent("researcher", model_client=client)'],
        "Google ADK": ['agent = LlmAgent(name="researcher", model=model)'],
        "Pydantic AI": ['agent = Agent(model, name="researcher")', "Agent.instrument_all()"],
        "LlamaIndex": ['agent = FunctionAgent(name="researcher", llm=llm, tools=tools)'],
        "smolagents": ['agent = ToolCallingAgent(tools=tools, model=model, name="researcher")'],
        "Strands": ['agent = Agent(name="researcher", model=model, tools=tools)'],
        "Vercel AI": ['experimental_telemetry: { isEnabled: true, functionId: "researcher" },'],
        "Langfuse": ['@observe(name="researcher", as_type="agent")', "def research(question): ..."],
        "MLflow": ['@mlflow.trace(name="researcher", span_type="AGENT")', "def research(question): ..."],
        "LangSmith": [
            '@traceable(name="researcher", metadata={"lc_agent_name": "researcher"})',
            "def research(question): ...",
        ],
        ANY_APP: _OWN_AGENT,
    },
    "model calls": {
        "LangSmith": ["from langsmith.wrappers import wrap_openai", "client = wrap_openai(client)"],
        "MLflow": ["mlflow.openai.autolog()  # or that of your model's client"],
        "LangGraph": _openinference("langchain", "LangChain"),
        "OpenAI Agents": _openinference("openai_agents", "OpenAIAgents"),
        "Pydantic AI": _PYDANTIC_AI,
        "LlamaIndex": _openinference("llama_index", "LlamaIndex"),
        "smolagents": _openinference("smolagents", "Smolagents"),
        ANY_APP: _MODEL_CLIENT,
    },
    "tokens": {
        "LangGraph": ["model = ChatOpenAI(model=model_name, stream_usage=True)"],
        "OpenAI Agents": [
            "from agents import ModelSettings",
            "agent = agent.clone(model_settings=ModelSettings(include_usage=True))",
        ],
        "LlamaIndex": ['llm = OpenAI(model=model_name, additional_kwargs={"stream_options": {"include_usage": True}})'],
        ANY_APP: [
            "# A stream reports its tokens only when it is asked to:",
            "stream = client.chat.completions.create(",
            '    model=model_name, messages=messages, stream=True, stream_options={"include_usage": True}',
            ")",
        ],
    },
    "payloads": {
        "OpenAI Agents": [
            "from agents import RunConfig",
            "await Runner.run(agent, question, run_config=RunConfig(trace_include_sensitive_data=True))",
        ],
        "Pydantic AI": [
            "from pydantic_ai import Agent, InstrumentationSettings",
            "Agent.instrument_all(InstrumentationSettings(include_content=True))",
        ],
        "Vercel AI": ["experimental_telemetry: { isEnabled: true, recordInputs: true, recordOutputs: true },"],
        "OpenInference": ["export OPENINFERENCE_HIDE_INPUTS=false OPENINFERENCE_HIDE_OUTPUTS=false"],
        "LangSmith": ["export LANGSMITH_HIDE_INPUTS=false LANGSMITH_HIDE_OUTPUTS=false"],
        ANY_APP: [
            f"{_MESSAGES}  # older libraries: true",
            "export ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content  # for the spans of Anthropic's own client",
            "export TRACELOOP_TRACE_CONTENT=true  # for OpenLLMetry",
            "# If messages go out as log records, give whobroke that file as well.",
        ],
    },
    "scores": {
        "Langfuse": [
            "# Inside the agent or the run that it judges. `whobroke pull langfuse` fetches it.",
            "from langfuse import get_client",
            'get_client().score_current_span(name="correct", value=1)',
        ],
        "MLflow": [
            "# Inside the agent or the run that it judges. `whobroke pull mlflow` fetches it.",
            "span = mlflow.get_current_active_span()",
            'mlflow.log_feedback(trace_id=span.trace_id, span_id=span.span_id, name="correct", value=True)',
        ],
        "LangSmith": [
            "# Inside the agent or the run that it judges. `whobroke pull langsmith` fetches it.",
            "from langsmith import get_current_run_tree",
            "run = get_current_run_tree()",
            "project = run.client.read_project(project_name=run.session_name)  # In a busy app, look it up only once.",
            'run.client.create_feedback(run.id, "correct", score=1, trace_id=run.trace_id, session_id=project.id)',
        ],
        "Vercel AI": [
            "// Inside a span of your own around the call that it judges:",
            _JAVASCRIPT_TRACE,
            'trace.getActiveSpan()?.addEvent("gen_ai.evaluation.result", {',
            '  "gen_ai.evaluation.name": "correct", "gen_ai.evaluation.score.value": 1 });',
        ],
        ANY_APP: [
            "from whobroke import score",
            'score("correct", 1.0)  # inside the agent or the run that it judges',
            "# Or later, from a file: whobroke check FILE --scores scores.csv",
        ],
    },
    "labels": {
        "LangGraph": ['graph.invoke(state, config={"metadata": {"region": "eu"}})'],
        "Vercel AI": [
            _JAVASCRIPT_TRACE,
            'await trace.getTracer("app").startActiveSpan("answer", { attributes: { "app.region": "eu" } }, (span) =>',
            "  answer(question).finally(() => span.end()));",
        ],
        "Langfuse": [
            "from langfuse import propagate_attributes",
            'with propagate_attributes(metadata={"region": "eu"}): ...',
        ],
        "LangSmith": ["from langsmith import tracing_context", 'with tracing_context(metadata={"region": "eu"}): ...'],
        "MLflow": ['mlflow.update_current_trace(tags={"region": "eu"})'],
        "GenAI": _LABELLED_SPAN,  # `using_metadata` would miss the outermost span, which is not OpenInference's.
        "OpenInference": [
            "from openinference.instrumentation import using_metadata",
            'with using_metadata({"region": "eu"}): ...',
        ],
        ANY_APP: _LABELLED_SPAN,
    },
    "versions": {
        "LangSmith": ['export LANGSMITH_REVISION_ID="$(git rev-parse --short HEAD)"'],
        ANY_APP: ['export OTEL_RESOURCE_ATTRIBUTES="service.version=$(git rev-parse --short HEAD)"'],
    },
    "dropped attributes": {ANY_APP: ["export OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=2048"]},
}
"""For each lack, the first entry whose framework or dialect was recognised applies."""


def recipe(lack: str, recognised: Collection[str]) -> list[str]:
    return next(lines for name, lines in RECIPES[lack].items() if name in recognised or name == ANY_APP)
