"""The lines that add what traces lack, by framework."""

from collections.abc import Collection, Mapping
from typing import Final

_CONTENT: Final = "export OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_AND_EVENT  # older libraries: true"
_ANY: Final = ""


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
_CLIENT: Final = "# And the model's client. For OpenAI's:"
CONNECTING: Final = {
    "LangGraph": _openinference("langchain", "LangChain"),
    "OpenAI Agents": _openinference("openai_agents", "OpenAIAgents"),
    "Pydantic AI": ["from pydantic_ai import Agent", "Agent.instrument_all()"],
    "CrewAI": [*_openinference("crewai", "CrewAI"), _CLIENT, *_openinference("openai", "OpenAI")],
    "AutoGen": ["# Its agents and tools are traced already.", _CLIENT, *_openinference("openai", "OpenAI")],
    "Google ADK": ["# Nothing more: it uses the provider above."],
    "LlamaIndex": _openinference("llama_index", "LlamaIndex"),
    "smolagents": _openinference("smolagents", "Smolagents"),
    "Strands": ["# Nothing more: it uses the provider above."],
    "No framework": ["from whobroke import agent, tool", "", '@agent("researcher")', "def research(question): ..."],
}
"""What each framework needs once spans are exported."""

# For each lack: by framework, or else by dialect, or else for any app.
_RECIPES: Final[Mapping[str, Mapping[str, list[str]]]] = {
    "agents": {
        "LangGraph": ['agent = create_agent(model, tools, name="researcher")'],
        "OpenAI Agents": ['agent = Agent(name="researcher", instructions=...)'],
        "CrewAI": _openinference("crewai", "CrewAI"),
        "AutoGen": ['agent = AssistantAgent("researcher", model_client=client)'],
        "Google ADK": ['agent = LlmAgent(name="researcher", model=...)'],
        "Pydantic AI": ['agent = Agent(model, name="researcher")', "Agent.instrument_all()"],
        "LlamaIndex": ['agent = FunctionAgent(name="researcher", llm=llm, tools=tools)'],
        "smolagents": ['agent = ToolCallingAgent(tools=tools, model=model, name="researcher")'],
        "Strands": ['agent = Agent(name="researcher", tools=tools)'],
        "Vercel AI": ['experimental_telemetry: { isEnabled: true, functionId: "researcher" }'],
        "Langfuse": ['@observe(name="researcher", as_type="agent")'],
        "MLflow": ['@mlflow.trace(name="researcher", span_type="AGENT")'],
        _ANY: ["from whobroke import agent", '@agent("researcher")', "def research(question): ..."],
    },
    "model calls": {
        "LangGraph": _openinference("langchain", "LangChain"),
        "OpenAI Agents": _openinference("openai_agents", "OpenAIAgents"),
        "Pydantic AI": ["Agent.instrument_all()"],
        "LlamaIndex": _openinference("llama_index", "LlamaIndex"),
        "smolagents": _openinference("smolagents", "Smolagents"),
        _ANY: ["# Instrument the model's client. For OpenAI's:", *_openinference("openai", "OpenAI")],
    },
    "tokens": {
        "LangGraph": ["model = ChatOpenAI(model=..., stream_usage=True)"],
        "OpenAI Agents": ["agent = Agent(..., model_settings=ModelSettings(include_usage=True))"],
        "LlamaIndex": ['llm = OpenAI(model=..., additional_kwargs={"stream_options": {"include_usage": True}})'],
        _ANY: [
            "# A stream reports usage only when asked to:",
            'client.chat.completions.create(..., stream_options={"include_usage": True})',
        ],
    },
    "payloads": {
        "OpenAI Agents": ["Runner.run(agent, question, run_config=RunConfig(trace_include_sensitive_data=True))"],
        "Pydantic AI": ["Agent.instrument_all(InstrumentationSettings(include_content=True))"],
        "Vercel AI": ["experimental_telemetry: { isEnabled: true, recordInputs: true, recordOutputs: true }"],
        "OpenInference": ["export OPENINFERENCE_HIDE_INPUTS=false OPENINFERENCE_HIDE_OUTPUTS=false"],
        "OpenLLMetry": ["export TRACELOOP_TRACE_CONTENT=true"],
        "LangSmith": ["export LANGSMITH_HIDE_INPUTS=false LANGSMITH_HIDE_OUTPUTS=false"],
        _ANY: [_CONTENT, "# If messages go out as log records, give whobroke that file as well."],
    },
    "scores": {
        "Langfuse": ['langfuse.score_current_trace(name="correct", value=1)'],
        "MLflow": ['mlflow.log_feedback(trace_id=trace_id, name="correct", value=True)'],
        "LangSmith": ['client.create_feedback(run_id, key="correct", score=1)'],
        _ANY: [
            "from whobroke import score",
            'score("correct", 1.0)  # inside the agent or the run that it judges',
            "# Or later, from a file: whobroke check FILE --scores scores.csv",
        ],
    },
    "labels": {
        "LangGraph": ['graph.invoke(state, config={"metadata": {"region": "eu"}})'],
        "Vercel AI": ['experimental_telemetry: { isEnabled: true, metadata: { region: "eu" } }'],
        "OpenInference": [
            "from openinference.instrumentation import using_metadata",
            'with using_metadata({"region": "eu"}): ...',
        ],
        "MLflow": ['mlflow.update_current_trace(tags={"region": "eu"})'],
        _ANY: ['with tracer.start_as_current_span("answer", attributes={"app.region": "eu"}): ...'],
    },
    "versions": {_ANY: ['export OTEL_RESOURCE_ATTRIBUTES="service.version=$(git rev-parse --short HEAD)"']},
    "dropped attributes": {_ANY: ["export OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=2048"]},
}


def recipe(lack: str, recognised: Collection[str]) -> list[str]:
    return next(lines for name, lines in _RECIPES[lack].items() if name in recognised or name == _ANY)
