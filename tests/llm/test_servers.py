"""The real clients against a stand-in that answers as each provider's documentation says."""

import pytest

from whobroke.assist.asking import Assistant
from whobroke.llm.client import Model
from whobroke.model.run import Usage
from whobroke.model.settings import LlmSettings, Price, Settings

PRICES = {"house": Price(input=5, output=30, cache_read=0.5, cache_write=6.25)}
SCHEMA = {"type": "object"}


def ask(served, text="{}"):
    return served.ask("Answer.", text, SCHEMA)


def refusing(model, field, message):
    """A server that answers 400 to any request with this field."""
    model.answer = lambda *_: (400, {"error": {"message": message}}) if field in model.requests[-1] else "Yes."


@pytest.mark.parametrize(
    ("name", "usage", "tokens", "usd"),
    [
        pytest.param(
            "house",
            {"prompt_tokens": 10_000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 9000}},
            (10_000, 100),
            0.005 + 0.0045 + 0.003,
            id="OpenAI counts cached tokens within the input",
        ),
        pytest.param(
            "anthropic:house",
            {"input_tokens": 1000, "output_tokens": 100}
            | {"cache_read_input_tokens": 3000, "cache_creation_input_tokens": 6000},
            (10_000, 100),
            0.005 + 0.0015 + 0.0375 + 0.003,
            id="Anthropic counts them beside it",
        ),
        pytest.param(
            "google:house",
            {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 3100},
            (1000, 2100),
            0.005 + 0.063,
            id="Gemini counts thinking only in the total",
        ),
        pytest.param(
            "house",
            {"prompt_tokens": 1000, "completion_tokens": 2100, "total_tokens": 3100}
            | {"completion_tokens_details": {"reasoning_tokens": 2000}},
            (1000, 2100),
            0.005 + 0.063,
            id="OpenAI counts it within the output",
        ),
        pytest.param("house", {"prompt_tokens": 1000}, (1000, None), None, id="an unknown output is not free"),
    ],
)
def test_a_question_costs_what_is_billed(model, name, usage, tokens, usd):
    path = "/messages" if name.startswith("anthropic") else ""
    model.answer = lambda *_: (200, model.reply(path, "Yes.") | {"usage": usage})
    reply = ask(served := Model(name, model.url))
    assert ((reply.usage.input, reply.usage.output), served.cost(reply, PRICES)) == (tokens, pytest.approx(usd))


def test_an_answer_in_parts_is_its_text_without_its_thinking(model):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Perhaps no."}]}
    parts = [thinking, {"type": "text", "text": "Ye"}, thinking, {"type": "text", "text": "s."}]
    model.answer = lambda *_: (200, model.reply("", parts))
    assert ask(Model("mistral:any", model.url))[:2] == ("Yes.", None)
    del parts[1:]
    assert ask(Model("mistral:any", model.url)).problem == "the answer was empty"


@pytest.mark.parametrize(
    ("name", "reason", "said"),
    [
        ("anthropic:any", "max_tokens", "cut off at the token limit"),
        ("anthropic:any", "model_context_window_exceeded", "context was full"),
        ("anthropic:any", "schema_enforcement_failed", "required format"),
        ("anthropic:any", "pause_turn", "paused"),
        ("mistral:any", "model_length", "context was full"),
        ("openrouter:any", "error", "server failed"),
    ],
)
def test_an_unfinished_answer_is_not_used_and_says_why(model, name, reason, said):
    model.answer = lambda *_: (200, model.reply("/messages" * name.startswith("anthropic"), "Ye", finish=reason))
    reply = ask(Model(name, model.url))
    assert (reply.text, said in reply.problem, reply.usage.output) == ("", True, 100)


@pytest.mark.parametrize(
    ("name", "options", "refusals"),
    [("gpt-5.5", {}, 0), ("gpt-6-luna", {}, 0), ("my-deployment", {}, 1), ("gpt-5.5", {"max_tokens": 120}, 1)],
)
def test_a_current_openai_model_works_behind_any_address(model, name, options, refusals):
    refusing(model, "max_tokens", "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
    served = Model(name, model.url, options=options)
    assert ([ask(served).text for _ in range(2)], len(model.requests)) == (["Yes."] * 2, 2 + refusals)
    last = model.requests[-1]
    assert (last["max_completion_tokens"], "response_format" in last) == (options.get("max_tokens", 4096), True)


def test_the_assistant_keeps_its_limit_under_the_other_name(model):
    refusing(model, "max_tokens", "Use 'max_completion_tokens' instead.")
    assistant = Assistant(LlmSettings("my-deployment", model.url, context_tokens=8000), Settings())
    assert (ask(assistant.model).text, model.requests[-1]["max_completion_tokens"]) == ("Yes.", 1000)


def test_a_server_that_knows_only_the_old_limit_gets_that(model):
    refusing(model, "max_completion_tokens", "Extra inputs are not permitted: max_completion_tokens")
    assert (ask(Model("openai:any", model.url)).text, model.requests[-1]["max_tokens"]) == ("Yes.", 4096)


@pytest.mark.parametrize("name", ["anthropic:any", "openai:any"])
def test_a_model_that_takes_no_temperature_is_asked_without_and_that_is_said_once(model, name, caplog):
    refusing(model, "temperature", "`temperature` is deprecated for this model.")
    served = Model(name, model.url, options={"temperature": 0, "seed": 7})
    assert ([ask(served).text for _ in range(2)], len(model.requests)) == (["Yes."] * 2, 3)
    assert model.requests[-1]["seed"] == 7
    assert caplog.messages == [f"The model {name} refuses the option temperature, so it is asked without."]


@pytest.mark.parametrize("message", ["temperature must be at most 2", "max_tokens or max_completion_tokens is too big"])
def test_a_refusal_that_no_change_mends_is_reported(model, message):
    refusing(model, "model", message)
    assert ask(Model("house", model.url, options={"temperature": 5})).problem == f"the server answered 400: {message}"
    assert all(request["temperature"] == 5 for request in model.requests)


class Ollama:
    """As version 0.24 behaves, with a word for a token. It answers with the number of words that it has read."""

    def __init__(self, model, *, longest=32_768, own_api=True):
        self.model, self.longest, self.own_api = model, longest, own_api
        model.answer = self.answer

    def answer(self, _, text):
        request, words = self.model.requests[-1], len(text.split()) + 1
        if self.model.paths[-1] == "/v1/chat/completions":
            usage = {"prompt_tokens": (read := min(words, 4096)), "completion_tokens": 1}
            return 200, self.model.reply("", str(read)) | {"system_fingerprint": "fp_ollama", "usage": usage}
        if not (self.own_api and self.model.paths[-1] == "/api/chat"):
            return 404, "404 page not found"
        read = min(words, self.longest, request["options"].get("num_ctx", 4096))
        if read < words and request.get("truncate") is False:
            return 400, {"error": "the input length exceeds the context length"}
        return 200, {"message": {"content": str(read)}, "done_reason": "stop", "prompt_eval_count": read}


def words(count):
    return '"' + " ".join(["word"] * (count - 1)) + '"'


@pytest.mark.parametrize("name", ["qwen3:8b", "ollama:qwen3:8b"])
def test_ollama_reads_the_whole_prompt_or_the_answer_is_not_used(model, name):
    Ollama(model)
    served = Model(name, f"{model.url}/v1", options={"temperature": 0, "max_tokens": 50, "reasoning_effort": "none"})
    assert ask(served, words(10_000))[:3] == ("10000", None, Usage(10_000, None))
    assert (ask(served, words(10)).text, model.paths) == ("10", ["/v1/chat/completions", "/api/chat", "/api/chat"])
    last = model.requests[-1]
    assert (last["model"], last["format"], last["think"]) == ("qwen3:8b", SCHEMA, False)
    assert last["options"] == {"temperature": 0, "num_predict": 50, "num_ctx": 32_768}
    assert "exceeds the context length" in ask(served, words(40_000)).problem


def test_behind_a_proxy_a_prompt_that_ollama_shortened_is_noticed(model):
    Ollama(model, own_api=False)
    served = Model("qwen3:8b", f"{model.url}/v1")
    assert ask(served, words(3000)).text == "3000"
    assert "OLLAMA_CONTEXT_LENGTH" in ask(served, words(5000)).problem
