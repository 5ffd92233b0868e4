"""Each recipe is taken from the docs and run with the real SDK."""

import gzip
import os
import re
import subprocess
from pathlib import Path

import pytest

from benchmarks.peers import PEERS
from tests.servers import eventually

PAGE = (Path(__file__).parents[2] / "docs/send-to-both.md").read_text()
BLOCKS = dict(re.findall(r"^#+ (.+?)\n.*?```\w+\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
OWN_SET_UP = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
"""
AGENT = '{"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper"}'
PLAIN = f"""
from opentelemetry import trace
with trace.get_tracer("app").start_as_current_span("helper", attributes={AGENT}): pass
"""


@pytest.fixture
def app(serve, tmp_path):
    service = serve()

    def run(peer, code, env):
        code, *values = (each.replace("http://127.0.0.1:4318", service.url) for each in (code, *env.values()))
        env = os.environ | dict(zip(env, values, strict=True))
        (tmp_path / "app.py").write_text(code)
        subprocess.run([PEERS / peer / "bin/python", "app.py"], env=env, cwd=tmp_path, check=True, timeout=120)
        eventually(lambda: service.get("stats")["runs"] == 1, 20)
        return service

    return run


def agents(whobroke):
    return [run["agents"] for run in whobroke("runs", "--json").json["runs"]]


@pytest.mark.parametrize("sdk", ["OpenTelemetry SDK", "Langfuse", "Logfire"])
def test_the_first_destination_still_gets_the_run(whobroke, app, hook, sdk):
    before, after, env = {
        "OpenTelemetry SDK": (OWN_SET_UP, PLAIN, {"OTEL_EXPORTER_OTLP_ENDPOINT": hook.url}),
        "Langfuse": (
            "",
            'with langfuse.start_as_current_observation(name="helper", as_type="agent"): pass',
            {"LANGFUSE_BASE_URL": hook.url, "LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk"},
        ),
        "Logfire": (
            "",
            f'with logfire.span("helper", **{AGENT}): pass',
            # Under pytest it sends nothing unless it is told to.
            {"LOGFIRE_BASE_URL": hook.url, "LOGFIRE_TOKEN": "stand-in", "LOGFIRE_SEND_TO_LOGFIRE": "true"},
        ),
    }[sdk]
    app("sdks", BLOCKS["Send to both"] + before + BLOCKS[sdk] + after, env)
    assert agents(whobroke) == [["helper"]]
    sent = [each for each in hook.requests if each.path.endswith("/v1/traces")]
    bodies = [gzip.decompress(each.body) if each.headers["content-encoding"] == "gzip" else each.body for each in sent]
    assert b"helper" in b"".join(bodies)


def test_the_first_destinations_key_is_not_sent_to_the_second(hook):
    code = BLOCKS["Send to both"].replace("http://127.0.0.1:4318", f"{hook.url}/second") + OWN_SET_UP
    env = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": hook.url, "OTEL_EXPORTER_OTLP_HEADERS": "authorization=first"}
    subprocess.run([PEERS / "sdks/bin/python", "-c", code + BLOCKS["OpenTelemetry SDK"] + PLAIN], env=env, check=True)
    given = {each.path: each.headers["authorization"] for each in hook.requests}
    assert (given["/v1/traces"], given["/second/v1/traces"] == "first") == ("first", False)


def test_phoenix_gets_the_run_too_and_pulling_it_counts_once(whobroke, app, phoenix):
    env = {"PHOENIX_COLLECTOR_ENDPOINT": phoenix, "PHOENIX_PROJECT_NAME": "both"}
    service = app("phoenix", BLOCKS["Send to both"] + BLOCKS["Phoenix"] + PLAIN, env)
    eventually(lambda: "1 were there" in whobroke("pull", "phoenix", env=env).stdout, 30)
    service.measured()
    assert (agents(whobroke), service.get("stats")["spans"]) == ([["helper"]], 1)


def test_mlflow_gets_the_run_too_and_pulling_it_counts_once(whobroke, app, mlflow):
    env = {"MLFLOW_TRACKING_URI": mlflow, "MLFLOW_EXPERIMENT_NAME": "both"}
    code = 'import mlflow\nmlflow.set_experiment("both")\nwith mlflow.start_span("helper", "AGENT"): pass'
    service = app("mlflow", code, env | dict(re.findall(r"export (\w+)=(.+)", BLOCKS["MLflow"])))
    done = whobroke("pull", "mlflow", "--json", env=env).json
    service.measured()
    assert (done["spans"], done["already_there"], agents(whobroke)) == (0, 1, [["helper"]])
