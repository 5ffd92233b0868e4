"""Lists the spellings of each dialect, and patterns for the dialects that are not listed."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Final, Literal, TypeAlias

Kind: TypeAlias = Literal["agent", "model", "tool", "graph", "setup", "step"]

# The first key with a listed value decides. Values are compared in lower case.
KINDS: Final[Mapping[str, Mapping[str, Kind]]] = {
    "langsmith.span.kind": {
        **dict.fromkeys(("llm", "embedding"), "model"),
        **dict.fromkeys(("tool", "retriever"), "tool"),
        **dict.fromkeys(("chain", "prompt", "parser"), "step"),
    },
    "ai.operationId": {
        "ai.toolcall": "tool",
        **{f"ai.{call}": "step" for call in ("generatetext", "streamtext", "generateobject", "streamobject")},
        **{f"ai.generate{what}.dogenerate": "model" for what in ("text", "object")},
        **{f"ai.stream{what}.dostream": "model" for what in ("text", "object")},
        **{f"ai.{call}.doembed": "model" for call in ("embed", "embedmany")},
        **dict.fromkeys(("ai.embed", "ai.embedmany"), "step"),
    },
    "openinference.span.kind": {
        "agent": "agent",
        **dict.fromkeys(("llm", "embedding"), "model"),
        **dict.fromkeys(("tool", "retriever", "reranker"), "tool"),
    },
    "mlflow.spanType": {
        "agent": "agent",
        **dict.fromkeys(("llm", "chat_model", "embedding"), "model"),
        **dict.fromkeys(("tool", "retriever", "reranker"), "tool"),
    },
    "traceloop.span.kind": {"agent": "agent", "tool": "tool", "workflow": "graph"},
    "gen_ai.operation.name": {
        "invoke_agent": "agent",
        "create_agent": "setup",
        **dict.fromkeys(("chat", "generate_content", "text_completion", "embeddings"), "model"),
        **dict.fromkeys(("execute_tool", "retrieval", "search_memory"), "tool"),
        **dict.fromkeys(("invoke_workflow", "invoke_swarm", "invoke_graph"), "graph"),
    },
    "llm.request.type": dict.fromkeys(("chat", "completion", "embedding"), "model"),
    "span.type": {
        "agentic.invocation": "agent",
        **dict.fromkeys(("inference", "inference.framework", "inference.modelapi", "embedding"), "model"),
        **dict.fromkeys(("agentic.tool.invocation", "agentic.mcp.invocation", "retrieval"), "tool"),
    },
    "langfuse.observation.type": {
        "agent": "agent",
        **dict.fromkeys(("generation", "embedding"), "model"),
        **dict.fromkeys(("tool", "retriever"), "tool"),
    },
}

# Where no listed value decides, any attribute that names a span's kind may, if its value is one of these words.
KIND_KEY: Final = re.compile(
    r"(?:^|[._:])(?:(?:span|observation|run|step|ai|component)[._:]?(?:type|kind)|subtype)$", re.I
)
KIND_WORDS: Final[Mapping[Kind, re.Pattern[str]]] = {
    "model": re.compile(r"(?:call_?)?(?:llm|model)(?:_?(?:call|request|step))?|generation|\w+chatgenerator"),
    "tool": re.compile(
        r"(?:call|run|invoke|mcp)?_?tool(?:[._]?(?:call|use|invocation|execute))?|function_?call|retriever"
    ),
    "agent": re.compile(r"agent(?:_?(?:run|call|invocation))?"),
}

DIALECTS: Final[Mapping[str, str]] = {
    "langsmith.span.kind": "LangSmith",
    "ai.operationId": "Vercel AI",
    "openinference.span.kind": "OpenInference",
    "mlflow.spanType": "MLflow",
    "traceloop.span.kind": "OpenLLMetry",
    "gen_ai.operation.name": "GenAI",
    "gen_ai.system": "GenAI",
    "llm.request.type": "OpenLLMetry",
    "monocle_apptrace.version": "Monocle",
    "langfuse.observation.type": "Langfuse",
}


def _usage(*names: str) -> tuple[str, ...]:
    return tuple(f"gen_ai.usage.{name}" for name in names)


def _metadata(*names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names for prefix in METADATA_PREFIXES)


# Free-form metadata comes as one JSON object, or flattened behind a prefix. Objects are read as `metadata.*`.
METADATA_OBJECTS: Final = ("metadata", "langfuse.observation.metadata", "langfuse.trace.metadata")
METADATA_PREFIXES: Final = (
    "metadata.",
    "traceloop.association.properties.",
    "langsmith.metadata.",
    "langfuse.observation.metadata.",
    "langfuse.trace.metadata.",
    "ai.telemetry.metadata.",
)

# The first key present wins.
FIELDS: Final[Mapping[str, tuple[str, ...]]] = {
    "agent": ("gen_ai.agent.name", "agent.name", "agent_name", "ai.telemetry.functionId", *_metadata("lc_agent_name")),
    "entity": ("graph.node.id", "traceloop.entity.name", "entity.1.name", "haystack.component.name"),
    "node": _metadata("langgraph_node"),
    "reads": ("whobroke.reads",),
    "graph_nodes": ("gen_ai.workflow.nodes",),
    "tool": ("gen_ai.tool.name", "tool.name", "ai.toolCall.name"),
    "call_id": ("gen_ai.tool.call.id", "ai.toolCall.id", "tool.id", "tool_call.id"),
    "model": (
        "gen_ai.request.model",
        "ai.model.id",
        *_metadata("ls_model_name"),
        "mlflow.llm.model",
        "embedding.model_name",
    ),
    "served_by": (
        "gen_ai.response.model",
        "ai.response.model",
        "llm.model_name",
        "langfuse.observation.model.name",
        "entity.2.name",
    ),
    "provider": (
        "gen_ai.provider.name",
        "llm.provider",
        "gen_ai.system",
        "llm.system",
        "ai.model.provider",
        "mlflow.llm.provider",
        *_metadata("ls_provider"),
        "span.provider",
    ),
    "response_id": ("gen_ai.response.id", "ai.response.id"),
    "finish": (
        "gen_ai.response.finish_reasons",
        "llm.finish_reason",
        "ai.response.finishReason",
        "gen_ai.completion.0.finish_reason",
    ),
    "input_tokens": (
        *_usage("input_tokens", "prompt_tokens"),
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
        "prompt_tokens",
        "gen_ai.aggregated_usage.input_tokens",
    ),
    "output_tokens": (
        *_usage("output_tokens", "completion_tokens"),
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
        "completion_tokens",
        "gen_ai.aggregated_usage.output_tokens",
    ),
    "total_tokens": (
        "gen_ai.usage.total_tokens",
        "llm.token_count.total",
        "llm.usage.total_tokens",
        "ai.usage.totalTokens",
        "total_tokens",
    ),
    "cache_read": (
        *_usage("cache_read.input_tokens", "cache_read_input_tokens", "details.cache_read_tokens"),
        *_usage("input_tokens.cached", "cached_tokens"),
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.cachedInputTokens",
        "ai.usage.inputTokenDetails.cacheReadTokens",
    ),
    "cache_write": (
        *_usage("cache_write.input_tokens", "cache_creation.input_tokens"),
        *_usage("cache_creation_input_tokens", "cache_write_input_tokens"),
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
    "reasoning": (
        *_usage("reasoning.output_tokens", "reasoning_tokens", "details.reasoning_tokens"),
        "llm.token_count.completion_details.reasoning",
        "llm.usage.reasoning_tokens",
        "ai.usage.reasoningTokens",
    ),
    "usage_object": ("mlflow.chat.tokenUsage", *_metadata("usage_metadata")),
    "usage_buckets": ("langfuse.observation.usage_details",),
    "usage_details": ("gen_ai.usage.input_token_details", "ai.response.providerMetadata"),
    "cost": ("llm.cost.total", "mlflow.llm.cost", "langfuse.observation.cost_details", "gen_ai.usage.cost"),
    "input": (
        "gen_ai.tool.call.arguments",
        "gen_ai.input.messages",
        "gcp.vertex.agent.tool_call_args",
        "tool_arguments",
        "ai.toolCall.args",
        "ai.prompt.messages",
        "ai.prompt",
        "input.value",
        "traceloop.entity.input",
        "mlflow.spanInputs",
        "langfuse.observation.input",
        "gen_ai.prompt",
        "gen_ai.retrieval.query.text",
        "gcp.vertex.agent.llm_request",
        "langfuse.trace.input",
        "user_prompt",
    ),
    "output": (
        "gen_ai.tool.call.result",
        "gen_ai.output.messages",
        "gcp.vertex.agent.tool_response",
        "tool_response",
        "final_result",
        "ai.toolCall.result",
        "ai.response.object",
        "ai.response.text",
        "ai.response.toolCalls",
        "output.value",
        "traceloop.entity.output",
        "mlflow.spanOutputs",
        "langfuse.observation.output",
        "gen_ai.completion",
        "gen_ai.retrieval.documents",
        "gcp.vertex.agent.llm_response",
        "langfuse.trace.output",
    ),
    "flat_input": ("llm.input_messages.0.message.role", "gen_ai.prompt.0.role", "gen_ai.prompt.0.content"),
    "flat_output": ("llm.output_messages.0.message.role", "gen_ai.completion.0.role", "gen_ai.completion.0.content"),
    "system": ("gen_ai.system_instructions",),
    "template": ("llm.prompt_template.template",),
    "parameters": (
        "llm.invocation_parameters",
        "invocation_params",
        "langfuse.observation.model.parameters",
        "model_settings",
    ),
    "tools": ("gen_ai.tool.definitions", "mlflow.chat.tools", "ai.prompt.tools"),
    "flat_tools": ("llm.tools.0.tool.json_schema", "llm.request.functions.0.name"),
    "data_source": ("gen_ai.data_source.id", "db.collection.name"),
    "version": (
        "gen_ai.agent.version",
        "agent.version",
        "gen_ai.prompt.version",
        "llm.prompt_template.version",
        "traceloop.prompt.version",
        "langfuse.observation.prompt.version",
        "langfuse.version",
    ),
    "error_type": ("error.type",),
    "level": ("langfuse.observation.level", "gen_ai.tool.status"),
    "level_message": ("langfuse.observation.status_message",),
    "transport": (
        "http.request.method",
        "http.method",
        "rpc.system",
        "messaging.operation",
        "db.system",
        "spring.ai.advisor.name",
    ),
    "workflow": ("gen_ai.workflow.name", "langfuse.trace.name", "traceloop.workflow.name", "workflow.name"),
    "conversation": (
        "session.id",
        "gen_ai.conversation.id",
        "langfuse.session.id",
        "mlflow.trace.session",
        *_metadata("thread_id", "session_id", "conversation_id", "sessionId", "threadId"),
    ),
    "environment": ("deployment.environment.name", "deployment.environment", "langfuse.environment"),
    "release": (
        "service.version",
        "langfuse.release",
        "mlflow.source.git.commit",
        "app.version",
        *_metadata("revision_id", "version"),
    ),
    "tags": ("tag.tags", "langfuse.trace.tags", "langsmith.span.tags"),
}

# Where no listed key is present, the ending of a key tells its field. Keys are compared in snake case, with dots.
_OF_A_CALL: Final = r"(?!.*(?:cache|detail|audio|image|video|text|max|limit|total|budget|metadata))(?:.*\.)?"
_SAID: Final = r"(?!.*(?:token|cost|usage|price|size|count|metadata|^code\.|^http\.))(?:.*\.)?"
_ENDINGS: Final[Mapping[str, re.Pattern[str]]] = {
    field: re.compile(pattern)
    for field, pattern in {
        "tool": r"(?!.*(?:metadata|calls|\.\d))(?:.*\.)?tool[._](?:definition\.)?name",
        "call_id": r"(?!.*(?:metadata|\.\d))(?:.*\.)?tool[._](?:call|use)[._]id",
        "model": r"(?!.*(?:metadata|association|\.\d))(?:.*\.)?model(?:[._](?:name|id))?",
        "finish": r"(?:.*\.)?(?:finish|stop)_reasons?",
        "tier": r"(?!.*request\.)(?:.*\.)?service_tier",
        "input_tokens": _OF_A_CALL + r"(?:(?:input|prompt)_tokens?(?:_count)?|tokens\.(?:input|prompt))",
        "output_tokens": _OF_A_CALL + r"(?:(?:output|completion)_tokens?(?:_count)?|tokens\.(?:output|completion))",
        "total_tokens": r"(?:.*\.)?total_tokens",
        "cache_read": r"(?:.*\.)?(?:prompt_)?(?:cache_read|cached)(?:_input)?_tokens",
        "cache_write": r"(?:.*\.)?(?:prompt_)?cache_(?:creation|write)(?:_input)?_tokens",
        "cache_write_1h": r".*ephemeral_1h_input_tokens",
        "reasoning": r"(?:.*\.)?(?:reasoning|thinking|thoughts)_tokens",
        "usage_object": r"(?:.*\.)?(?:token_)?usage",
        "cost": r"(?:.*\.)?(?:total_)?(?:cost_usd|estimated_cost)",
        "input": _SAID + r"(?:(?:raw_)?inputs?|input_data|tool_input|tool[._](?:call\.)?(?:args|arguments))",
        "output": _SAID + r"(?:outputs?|output_data|tool_output|tool[._](?:call\.)?result)|response",
        "success": r"(?:tool\.)?success",
    }.items()
}


@lru_cache(maxsize=4096)
def field_by_ending(key: str) -> str | None:
    plain = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key[-200:]).lower().replace(":", ".")
    return next((field for field, ending in _ENDINGS.items() if ending.fullmatch(plain)), None)


# Settings of a model call, as `gen_ai.request.NAME`, `ai.settings.NAME` or a key of the parameters object.
PARAMETERS: Final = (
    *("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "reasoning_effort"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "service_tier"),
    "thinking_budget",
)
# Other spellings of those. In the parameters object, a dot leads into an inner object.
NESTED_PARAMETERS: Final = {
    **dict.fromkeys(("reasoning.level", "reasoning.effort", "output_config.effort"), "reasoning_effort"),
    **dict.fromkeys(("thinking_config.thinking_level", "thinking_level"), "reasoning_effort"),
    **dict.fromkeys(("thinking.budget_tokens", "thinking_config.thinking_budget"), "thinking_budget"),
}
PARAMETER_KEYS: Final = {
    prefix + spelling: NESTED_PARAMETERS.get(spelling, spelling)
    for spelling in (*PARAMETERS, *NESTED_PARAMETERS)
    for prefix in ("gen_ai.request.", "ai.settings.", "openai.request.")
}

# Attributes of spans that are no model call, but whose input and output are written as a model call's are.
CHAT_KEYS: Final = frozenset({"ai.operationId", "mastra.agent_run.output"})

# Instrumentation scopes that always read the cache count, and leave it out only when it is zero.
OMITS_ZERO_COUNTS: Final = ("pydantic-ai",)

# Events whose attributes belong to the span, and any keys that are spelled differently there.
DETAIL_EVENTS: Final[Mapping[str, Mapping[str, str]]] = {
    "gen_ai.client.inference.operation.details": {},
    "gen_ai.content.prompt": {},
    "gen_ai.content.completion": {},
    "metadata": {},
    "data.input": {"input": "input.value"},
    "data.output": {"response": "output.value", "output": "output.value"},
}

# Frameworks that name the agent only inside a Python repr: span names, and where to find it in the input.
AGENT_IN_REPR: Final = (
    ((".run_agent_step",), re.compile(r"current_agent_name=\\*'([^'\\]+)")),
    (("._execute_core",), re.compile(r"\brole(?:=|\\*['\"]: ?)\\*['\"]([^'\"\\]+)")),
)

# Some instrumentations give the cache count only in the provider's answer, as JSON or as a repr.
CACHED_IN_REPR: Final = re.compile(r'cached_tokens(?:=|": ?)(\d{1,12})')

# Words in an instrumentation scope, a provider or an attribute's name that show the framework.
FRAMEWORKS: Final[Mapping[str, str]] = {
    "langgraph": "LangGraph",
    "langchain": "LangGraph",
    "openai_agents": "OpenAI Agents",
    "crewai": "CrewAI",
    "autogen": "AutoGen",
    "gcp.vertex.agent": "Google ADK",
    "google_adk": "Google ADK",
    "pydantic-ai": "Pydantic AI",
    "llama_index": "LlamaIndex",
    "smolagents": "smolagents",
    "strands": "Strands",
    "ai.operationid": "Vercel AI",
    "mastra.span": "Mastra",
    "genkit:": "Genkit",
    "haystack": "Haystack",
    "semantic_kernel": "Semantic Kernel",
    "agent_framework": "Agent Framework",
    "claude_code": "Claude Code",
}
