"""What reaches the pager and a deploy pipeline, through the real service."""

import time

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode, set_span_in_context

from tests import shop
from tests.servers import eventually
from whobroke.model.clock import SECOND

_AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}
_TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "stock"}


def send(service, environment, seconds_ago, error=None):
    """One run for each of these moments, through the SDK. The tool's error fails its agent too."""
    provider = TracerProvider(resource=Resource({"service.name": "shop", "deployment.environment.name": environment}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{service.url}/v1/traces")))
    tracer, now = provider.get_tracer("shop"), time.time_ns()
    for start in (now - ago * SECOND for ago in seconds_ago):
        turn = tracer.start_span("answer", attributes=_AGENT, start_time=start)
        call = tracer.start_span("stock", set_span_in_context(turn), attributes=_TOOL, start_time=start)
        for span in (call, turn):
            span.set_status(StatusCode.ERROR if error else StatusCode.OK, error)
            span.end(start + SECOND)
    provider.shutdown()


def test_a_tool_that_starts_to_fail_is_a_diagnosed_incident_within_two_minutes(serve, hook):
    service = serve(env={"WHOBROKE_WEBHOOK_URL": hook.url})
    send(service, "production", range(3600, 420, -20))
    assert service.judged()["incidents"] == []
    send(service, "production", range(420, 0, -20), "HTTP 503 from 10.0.0.7")
    (alert,) = eventually(hook.taken, 120)
    assert (alert["kind"], alert["components"], alert["page"]) == ("outage", ["stock"], True)
    assert alert["title"] == "Outage: tool stock is failing with HTTP 503 from *"
    (incident,) = service.get("verdict")["incidents"]
    assert (incident["causes"][0]["confidence"] >= 0.7, incident["victims"]) == (True, ["clerk"])


def test_staging_is_alerted_and_pages_no_one(serve, hook):
    service = serve(env={"WHOBROKE_WEBHOOK_URL": hook.url})
    send(service, "staging", range(420, 0, -20), "HTTP 503")
    (alert,) = eventually(hook.taken)
    assert (alert["components"], alert["page"]) == (["stock"], False)


def test_a_pipeline_promotes_a_good_version_and_stops_a_bad_one(serve, whobroke, tmp_path):
    moments = shop.times(4, 240)
    for version, part in (("1", moments[:-260]), ("2", moments[-260:-12]), ("3", moments[-12:])):
        runs = [shop.run(at, "HTTP 500" if version == "3" else None) for at in part]
        whobroke("import", shop.write(tmp_path / "part.jsonl", runs, **{"service.version": version}))
    service = serve()
    assert service.get("deploys/3", wait=90)["verdict"] == "fail"
    waits = [whobroke("deploy", "wait", each, "--url", service.url, "--timeout", "1s") for each in "234"]
    assert [(each.returncode, each.stdout.partition("  ")[0]) for each in waits] == [
        (0, "PASSED"),
        (1, "FAILED"),
        (1, "NOT PASSED"),
    ]
    assert "No harm seen in" in waits[0].stdout
