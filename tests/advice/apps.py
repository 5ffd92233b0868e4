"""A small app for each library, in which one agent answers one question.

A line `$slot default` holds the app's own code, which a recipe can replace. A line `$slot` is empty by default.
"""

import re
import textwrap
from typing import NamedTuple

from whobroke.report.recipes import CONNECTING, EXPORTER


class App(NamedTuple):
    text: str
    peer: str | None = None
    """Its environment under `.peers/`, if its library is too heavy for the main one."""
    env: dict[str, str] = {}  # noqa: RUF012
    language: str = "py"

    def with_code(self, **slots):
        def filled(line):
            if line[2] not in slots:
                return line[0]
            return textwrap.indent(slots[line[2]], line[1])

        assert all(re.search(rf"\${name}\b", self.text) for name in slots), slots
        return self._replace(text=re.sub(r"(?m)^( *)\$(\w+) ?(.*)$", filled, self.text))

    def with_env(self, **env):
        return self._replace(env=self.env | env)

    @property
    def program(self):
        return re.sub(r"(?m)^( *)\$\w+ ?", r"\1", self.text)


def code_of(recipe):
    """What is not for the shell. A `...` stands for the app's own work."""
    lines = [line for line in recipe if not line.startswith(("pip install", "export "))]
    return re.sub(r"(?m): \.\.\.$", ": work()", "\n".join(lines)).replace(
        "(question): work()", "(question): return work()"
    )


def one_line(code):
    return f"exec({code!r})"


SET_UP = f"""
import asyncio, os
$exporter {one_line(code_of(EXPORTER))}
question, model_name, tools = "What is the capital of France?", "gpt-6-luna", []
messages = [{{"role": "user", "content": question}}]
"""


def python_app(framework, text, **options):
    connect = one_line(code_of(CONNECTING[framework])) if framework else ""
    return App(f"{SET_UP}$connect {connect}\n{textwrap.dedent(text)}", **options)


LANGGRAPH = python_app(
    "LangGraph",
    """
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    $model model = ChatOpenAI(model=model_name)
    $agent agent = create_agent(model, tools, name="researcher")
    graph, state = agent, {"messages": messages}
    $call graph.invoke(state)
    """,
)
LANGGRAPH_NODE = python_app(
    "LangGraph",
    """
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    def researcher(state):
        answer = ChatOpenAI(model=model_name).invoke(state["messages"])
        $inside
        return {"messages": [answer]}
    graph = StateGraph(MessagesState).add_node(researcher).add_edge(START, "researcher").compile()
    graph.invoke({"messages": messages})
    """,
)
OPENAI_AGENTS = python_app(
    None,
    f"""
    from agents import Agent, OpenAIChatCompletionsModel, Runner, set_trace_processors
    from openai import AsyncOpenAI
    set_trace_processors([])  # Its default one uploads to OpenAI.
    $instrument {one_line(code_of(CONNECTING["OpenAI Agents"]))}
    model = OpenAIChatCompletionsModel(model_name, AsyncOpenAI())
    $agent agent = Agent(name="researcher", model=model)
    $settings
    async def main():
        $call await Runner.run(agent, question)
    asyncio.run(main())
    """,
)
PYDANTIC_AI = python_app(
    "Pydantic AI",
    """
    from pydantic_ai import Agent
    model = f"openai-chat:{model_name}"
    $agent agent = Agent(model, name="researcher")
    agent.run_sync(question)
    """,
)
_OWN_AGENT = """
    from whobroke import agent
    def work():
        $work answer = client.chat.completions.create(model=model_name, messages=messages).choices[0].message.content
        $inside
        return answer
    $agent research = agent("researcher")(lambda question, work=work: work())
    $call research(question)
    """
_OPENAI = """
    from openai import OpenAI
    client = OpenAI()"""
NO_FRAMEWORK = python_app(None, _OPENAI + _OWN_AGENT)
ANTHROPIC = python_app(
    None,
    """
    from anthropic import Anthropic
    Anthropic().messages.create(model="claude-sonnet-5-5", max_tokens=100, messages=messages)
    """,
)
LANGFUSE = App(
    SET_UP
    + textwrap.dedent("""
    from langfuse import get_client, observe
    $client from langfuse.openai import OpenAI
    def work():
        answer = OpenAI().chat.completions.create(model=model_name, messages=messages).choices[0].message.content
        $inside
        return answer
    $agent research = observe(name="researcher", as_type="agent")(lambda question, work=work: work())
    $call research(question)
    get_client().shutdown()
    """),
    env={"LANGFUSE_BASE_URL": "{url}", "LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk"},
).with_code(exporter="")
_LANGSMITH = {"LANGSMITH_ENDPOINT": "{url}", "LANGSMITH_API_KEY": "key", "LANGSMITH_TRACING": "true"}
LANGSMITH = App(
    LANGGRAPH_NODE.with_code(exporter="", connect="").text
    + "from langchain_core.tracers.langchain import wait_for_all_tracers\nwait_for_all_tracers()",
    env=_LANGSMITH,
)

TRACEABLE = App(
    SET_UP
    + textwrap.dedent("""
    from langsmith import traceable
    from langsmith.run_trees import get_cached_client
    from openai import OpenAI
    client = OpenAI()
    $connect client = __import__("langsmith.wrappers").wrappers.wrap_openai(client)
    def work():
        answer = client.chat.completions.create(model=model_name, messages=messages).choices[0].message.content
        $inside
        return answer
    $agent research = traceable(name="researcher")(lambda question, work=work: work())
    $call research(question)
    get_cached_client().flush()
    """),
    env=_LANGSMITH,
).with_code(exporter="")

CREWAI = python_app(
    "CrewAI",
    """
    from crewai import LLM, Agent, Crew, Task
    agent = Agent(role="researcher", goal="Answer.", backstory="A geographer.", llm=LLM(model=f"openai/{model_name}"))
    Crew(agents=[agent], tasks=[Task(description=question, expected_output="A city.", agent=agent)]).kickoff()
    """,
    peer="crewai",
    env={
        "CREWAI_DISABLE_TELEMETRY": "true",
        "CREWAI_DISABLE_VERSION_CHECK": "true",
        "CREWAI_TRACING_ENABLED": "false",
        "ANONYMIZED_TELEMETRY": "false",
        "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    },
)
AUTOGEN = python_app(
    "AutoGen",
    """
    from autogen_agentchat.agents import AssistantAgent
    from autogen_ext.models.openai import OpenAIChatCompletionClient
    info = {"vision": False, "function_calling": True, "json_output": True, "structured_output": True, "family": "x"}
    client = OpenAIChatCompletionClient(model=model_name, model_info=info)
    $agent agent = AssistantAgent("researcher", model_client=client)
    asyncio.run(agent.run(task=question))
    """,
    peer="frameworks",
)
GOOGLE_ADK = python_app(
    "Google ADK",
    """
    from google.adk.agents import LlmAgent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
    model = Gemini(model="gemini-flash-latest", base_url=os.environ["ANTHROPIC_BASE_URL"])
    $agent agent = LlmAgent(name="researcher", model=model)
    asyncio.run(InMemoryRunner(agent).run_debug(question, quiet=True))
    """,
    peer="adk",
    env={"GOOGLE_API_KEY": "key"},
)
LLAMAINDEX = python_app(
    "LlamaIndex",
    """
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI
    $model llm = OpenAI(model=model_name, additional_kwargs={"stream_options": {"include_usage": True}})
    $agent agent = FunctionAgent(name="researcher", llm=llm, tools=tools)
    async def main():
        await agent.run(question)
    asyncio.run(main())
    """,
    peer="frameworks",
)
SMOLAGENTS = python_app(
    "smolagents",
    """
    from smolagents import OpenAIModel, ToolCallingAgent
    model = OpenAIModel(model_name)
    $agent agent = ToolCallingAgent(tools=tools, model=model, name="researcher")
    agent.run(question)
    """,
    peer="frameworks",
    env={"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
)
STRANDS = python_app(
    "Strands",
    """
    from strands import Agent
    from strands.models.openai import OpenAIModel
    model = OpenAIModel(model_id=model_name)
    $agent agent = Agent(name="researcher", model=model, tools=tools)
    agent(question)
    """,
    peer="frameworks",
)
OPENLLMETRY = python_app(
    None,
    _OPENAI
    + """
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor
    OpenAIInstrumentor().instrument()
    client.chat.completions.create(model=model_name, messages=messages)
    """,
    peer="frameworks",
)
OPENTELEMETRY_GENAI = OPENLLMETRY._replace(
    text=OPENLLMETRY.text.replace("instrumentation.openai", "instrumentation.genai.openai")
)
MLFLOW = App(
    SET_UP
    + textwrap.dedent("""
    import mlflow
    from openai import OpenAI
    mlflow.set_experiment(os.environ["MLFLOW_EXPERIMENT_NAME"])
    $connect mlflow.openai.autolog()
    def work():
        answer = OpenAI().chat.completions.create(model=model_name, messages=messages).choices[0].message.content
        $inside
        return answer
    $agent research = mlflow.trace(lambda question: work(), name="researcher", span_type="AGENT")
    $call research(question)
    mlflow.flush_trace_async_logging()
    """),
    peer="mlflow",
).with_code(exporter="")


def vercel_app(version, integration=""):
    register = f'ai.registerTelemetry(new (await import("@ai-sdk/otel")).{integration}());' * bool(integration)
    text = f"""
    import * as ai from "ai-{version}";
    import {{ createOpenAICompatible }} from "provider-{version}";
    import {{ OTLPTraceExporter }} from "@opentelemetry/exporter-trace-otlp-proto";
    import {{ BatchSpanProcessor, NodeTracerProvider }} from "@opentelemetry/sdk-trace-node";
    const provider = new NodeTracerProvider({{ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] }});
    provider.register();
    {register}
    const question = "What is the capital of France?";
    const answer = (prompt) => ai.generateText({{
      model: createOpenAICompatible({{ name: "openai", baseURL: process.env.OPENAI_BASE_URL }})("gpt-6-luna"),
      prompt,
      $options experimental_telemetry: {{ isEnabled: true, functionId: "researcher" }},
    }});
    $imports
    $call await answer(question);
    await provider.shutdown();
    """
    return App(textwrap.dedent(text), peer="vercel", language="js")


VERCEL = [vercel_app(6), vercel_app(7, "LegacyOpenTelemetry")]
