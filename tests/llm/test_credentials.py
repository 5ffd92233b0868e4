"""What the environment holds for one provider goes to no other address. No request here leaves the process."""

import os

import httpx2
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.model_server import ModelServer
from whobroke.assist.asking import Assistant
from whobroke.llm.client import Model
from whobroke.llm.providers import PROVIDERS
from whobroke.model.settings import LlmSettings, Settings

ENVIRONMENT = {
    "OPENAI_API_KEY": "openai-key",
    "OPENAI_ADMIN_KEY": "openai-admin",
    "OPENAI_ORG_ID": "openai-organisation",
    "OPENAI_PROJECT_ID": "openai-project",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: openai-gateway\nUser-Agent: openai-agent",
    "ANTHROPIC_API_KEY": "anthropic-key",
    "ANTHROPIC_AUTH_TOKEN": "anthropic-token",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: anthropic-gateway",
    "GEMINI_API_KEY": "google-key",
    "MISTRAL_API_KEY": "mistral-key",
    "GROQ_API_KEY": "groq-key",
    "OPENROUTER_API_KEY": "openrouter-key",
    "HOUSE_KEY": "house-key",
}
OPENAI_HEADERS = {"openai-organisation", "openai-project", "openai-gateway", "openai-agent"}
MARKS = {value.split()[-1] for value in ENVIRONMENT.values()} | OPENAI_HEADERS | {"custom-bearer"}
HOUSE = "https://models.example/v1"


class Network(list):
    """The requests that would have been sent."""

    answer = None

    def secrets(self):
        values = {word for request in self for value in request.headers.values() for word in value.split()}
        return values & MARKS


@pytest.fixture
def network(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    sent = Network()

    def handle(_, request):
        sent.append(request)
        body = ModelServer.reply(request.url.path, "Yes.") | {"message": {"content": "Yes."}}
        return sent.answer or httpx2.Response(200, json=body)

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", handle)
    return sent


def ask(*arguments):
    return Model(*arguments).ask("Answer.", "{}", {})


@pytest.mark.parametrize(
    ("provider", "host", "secrets"),
    [
        ("openai", "api.openai.com", {"openai-key", *OPENAI_HEADERS}),
        ("anthropic", "api.anthropic.com", {"anthropic-key", "anthropic-gateway"}),
        ("google", "generativelanguage.googleapis.com", {"google-key"}),
        ("mistral", "api.mistral.ai", {"mistral-key"}),
        ("groq", "api.groq.com", {"groq-key"}),
        ("openrouter", "openrouter.ai", {"openrouter-key"}),
        ("ollama", "127.0.0.1", set()),
    ],
)
def test_a_provider_gets_its_own_credentials_and_no_others(network, provider, host, secrets):
    assert ask(f"{provider}:any").text == "Yes."
    assert ([request.url.host for request in network], network.secrets()) == ([host], secrets)


@pytest.mark.parametrize("name", ["house", *(f"{provider}:house" for provider in PROVIDERS)])
@pytest.mark.parametrize(("variable", "secrets"), [(None, set()), ("HOUSE_KEY", {"house-key"})])
def test_another_address_gets_only_the_key_that_is_named_for_it(network, monkeypatch, name, variable, secrets):
    for maker in ("OPENAI", "ANTHROPIC"):
        more = "\nauthorization: Bearer custom-bearer\nX-Api-Key: custom-bearer"
        monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", ENVIRONMENT[f"{maker}_CUSTOM_HEADERS"] + more)
    assert (ask(name, HOUSE, variable).text, network.secrets()) == ("Yes.", secrets)


def test_a_gateway_that_the_environment_names_keeps_its_headers(network, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", HOUSE)
    ask("any", f"{HOUSE}/")
    assert network.secrets() == OPENAI_HEADERS
    network.clear()
    ask("any", "https://models.example/another-tenant/v1")
    ask("any", "https://api.openai.com/v1")
    assert network.secrets() == set()


def test_a_password_in_the_address_still_signs_in(network):
    ask("house", "https://me:pw@models.example/v1")
    assert network[0].headers["authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize("name", ["openai:any", "anthropic:any"])
def test_a_redirect_is_not_followed(network, name):
    network.answer = httpx2.Response(307, headers={"location": HOUSE})
    assert ("redirects are not followed" in ask(name).problem, len(network)) == (True, 1)


@pytest.mark.parametrize("status", [200, 401])
def test_an_error_does_not_repeat_a_credential(network, status):
    network.answer = httpx2.Response(status, json={"error": {"message": "none of openai-key, openai-gateway is known"}})
    assert ask("openai:any").problem.endswith("none of [redacted], [redacted] is known")


@pytest.mark.parametrize(("chosen", "secret"), [("groq:large", "house-key"), ("mistral:any", "mistral-key")])
def test_the_key_in_the_settings_does_not_follow_the_command_line_to_another_provider(network, chosen, secret):
    settings = Settings(llm=LlmSettings("groq:small", api_key_env="HOUSE_KEY"))
    Assistant(LlmSettings(chosen, api_key_env="HOUSE_KEY"), settings).model.ask("Answer.", "{}", {})
    assert network.secrets() == {secret}


def test_a_question_to_claude_does_not_become_a_run_of_the_app(network, monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    assert (ask("anthropic:any").text, exporter.get_finished_spans()) == ("Yes.", ())
