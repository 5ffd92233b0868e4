"""One trace through the real SDK's encoders, and the same in each viewer's export."""

import base64
import gzip
import io
import json

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.spans import TRACE, agent, chat, line, pairs, read, span
from whobroke.ingest import grouping
from whobroke.ingest.files import Reading, read_runs
from whobroke.model.settings import Settings
from whobroke.signals.cost import totals

AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "scout"}
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 70, "gen_ai.usage.output_tokens": 4}


def sdk_spans():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("scout", attributes=AGENT), tracer.start_as_current_span("chat", attributes=CHAT):
        pass
    return exporter.get_finished_spans()


def binary(spans):
    return encode_spans(spans).SerializeToString()


def console(spans):
    ConsoleSpanExporter(out=(out := io.StringIO())).export(spans)
    return out.getvalue()


ENCODINGS = {
    "protobuf": binary,
    "protobuf, gzipped": lambda spans: gzip.compress(binary(spans)),
    "protobuf, back to back": lambda spans: b"".join(binary([each]) for each in spans),
    "protobuf, length-prefixed": lambda spans: b"".join(len(b := binary([each])).to_bytes(4) + b for each in spans),
    "stock JSON printer": lambda spans: MessageToJson(encode_spans(spans)),
    "snake_case keys": lambda spans: MessageToJson(encode_spans(spans), preserving_proto_field_name=True),
    "console": console,
    "console with a BOM and CRLF": lambda spans: "\ufeff" + console(spans).replace("\n", "\r\n"),
    "console redirected by PowerShell": lambda spans: console(spans).encode("utf-16"),
    "console as an array on one line": lambda spans: [json.loads(each.to_json()) for each in spans],
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_run(tmp_path, encoding):
    spans = sdk_spans()
    (run,), reading = read(tmp_path, ENCODINGS[encoding](spans))
    assert (run.id, run.agents, totals(run, {})[:3]) == (f"{spans[0].context.trace_id:032x}", ["scout"], (1, 70, 4))
    assert reading.skipped.count == 0


def test_an_apps_own_prints_between_console_spans_are_counted(tmp_path):
    (run,), reading = read(tmp_path, f"[INFO] starting\n{console(sdk_spans())}done\n")
    assert (run.spans, reading.skipped.count) == (2, 2)


def test_a_score_in_a_protobuf_log_record_joins_its_span(tmp_path):
    logs = LogsData()
    record = logs.resource_logs.add().scope_logs.add().log_records.add(event_name="gen_ai.evaluation.result")
    record.trace_id, record.span_id = bytes.fromhex(TRACE), (2).to_bytes(8)
    record.attributes.add(key="gen_ai.evaluation.name").value.string_value = "helpful"
    record.attributes.add(key="gen_ai.evaluation.score.value").value.double_value = 0.5
    (tmp_path / "a.pb").write_bytes(logs.SerializeToString())
    (tmp_path / "b.json").write_text(line([span(1, 0, "job", 0, 9), agent(2, 1, "scout", 1, 2)]))
    (run,) = read_runs([tmp_path], Settings(), Reading())
    assert [(score.name, score.value, score.agent) for score in run.scores] == [("helpful", 0.5, "scout")]


def test_a_score_with_no_trace_id_finds_its_call_by_the_response_id(tmp_path):
    body = {"gen_ai.evaluation.name": "ok", "gen_ai.evaluation.score.label": "pass", "gen_ai.response.id": "r1"}
    record = {"eventName": "gen_ai.evaluation.result", "attributes": pairs(body)}
    logs = json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]})
    spans = line([agent(1, 0, "scout", 0, 9), chat(2, 1, 1, 2, {"gen_ai.response.id": "r1"})])
    (run,), _ = read(tmp_path, f"{logs}\n{spans}")
    assert [(score.value, score.agent) for score in run.scores] == [(1.0, "scout")]


def test_spans_spilled_to_disk_in_any_order_give_the_same_runs(tmp_path, monkeypatch):
    traces = [f"{number:032x}" for number in range(1, 30)]
    lines = [line([agent(1, 0, "scout", n, n + 9, trace=trace)]) for n, trace in enumerate(traces)]
    lines += [line([chat(2, 1, n + 1, n + 2, trace=trace)]) for n, trace in enumerate(traces)]
    in_memory, _ = read(tmp_path, "".join(lines))
    monkeypatch.setattr(grouping, "IN_MEMORY", 1500)
    spilled, _ = read(tmp_path, "".join(reversed(lines + lines[:7])))
    assert [run.id for run in spilled] == traces
    assert spilled == in_memory


def times(start, end):
    return f"2030-01-01T00:00:0{start}Z", f"2030-01-01T00:00:0{end}Z"


def langfuse():
    def observation(name, parent, kind, start, end, **more):
        row = {"id": name, "traceId": "t1", "name": name, "parentObservationId": parent, "type": kind}
        return row | dict(zip(("startTime", "endTime"), times(start, end), strict=True)) | more

    usage = {"input": 50, "input_cache_read": 20, "output": 4, "total": 74}
    rows = [
        observation("scout", None, "AGENT", 0, 9),
        observation("call", "scout", "GENERATION", 1, 2, usageDetails=usage),
    ]
    return {"trace": {"id": "t1", "scores": [{"name": "toxicity", "value": 0.25}]}, "observations": rows}


def mlflow():
    def row(number, parent, attributes):
        ids = {"trace_id": bytes(range(16)), "span_id": number.to_bytes(8), "parent_span_id": parent.to_bytes(8)}
        encoded = {key: json.dumps(item) for key, item in attributes.items()}
        clock = {"start_time_unix_nano": 19 * 10**17 + number, "end_time_unix_nano": 19 * 10**17 + 9 - number}
        return (
            {key: base64.b64encode(item).decode() for key, item in ids.items()}
            | clock
            | {"name": "scout", "attributes": encoded}
        )

    call = {"mlflow.spanType": "CHAT_MODEL", "mlflow.chat.tokenUsage": {"input_tokens": 70, "output_tokens": 4}}
    assessments = [
        {"assessment_name": "toxicity", "feedback": {"value": 0.25}},
        {"assessment_name": "overridden", "feedback": {"value": 1}, "valid": False},
        {"assessment_name": "truth", "expectation": {"value": "x"}},
    ]
    return {
        "info": {"assessments": assessments},
        "data": {"spans": [row(1, 0, {"mlflow.spanType": "AGENT"}), row(2, 1, call)]},
    }


def langsmith():
    root, child = "20300101T000000000000Zaa", "20300101T000000000000Zaa.20300101T000001000000Zbb"
    usage = {"usage_metadata": {"input_tokens": 70, "output_tokens": 4}}
    rows = [
        {
            "id": "bb",
            "dotted_order": child,
            "end_time": times(1, 2)[1],
            "outputs": {"generations": [[{"message": {"kwargs": usage}}]]},
        },
        {"id": "bb", "dotted_order": child, "run_type": "llm", "start_time": times(1, 2)[0]},
        {"id": "aa", "dotted_order": root, "run_type": "chain", "end_time": times(0, 9)[1]}
        | {"extra": {"metadata": {"lc_agent_name": "scout"}}, "feedback_stats": {"toxicity": {"avg": 0.25}}},
    ]
    return "\n".join(map(json.dumps, rows))


def phoenix():
    root = {"context.trace_id": "t1", "context.span_id": "aa", "name": "scout", "span_kind": "AGENT", "parent_id": None}
    call = root | {"context.span_id": "bb", "parent_id": "aa", "span_kind": "LLM", "start_time": 1893456001000}
    call |= {"end_time": 1893456002000, "attributes.llm": {"token_count": {"prompt": 70.0, "completion": 4.0}}}
    return [root | {"start_time": 1893456000000, "end_time": 1893456009000, "eval.toxicity.score": 0.25}, call]


def jaeger():
    def tags(attributes):
        return [{"key": key, "value": item} for key, item in attributes.items()]

    result = {
        "event": "gen_ai.evaluation.result",
        "gen_ai.evaluation.name": "toxicity",
        "gen_ai.evaluation.score.value": 0.25,
    }
    root = {"traceID": "abc", "spanID": "a1", "startTime": 19 * 10**14, "duration": 9000, "tags": tags(AGENT)}
    call = root | {
        "spanID": "b2",
        "tags": tags(CHAT),
        "references": [{"refType": "CHILD_OF", "traceID": "abc", "spanID": "a1"}],
    }
    return {"data": [{"traceID": "abc", "spans": [root | {"logs": [{"fields": tags(result)}]}, call]}]}


def tempo():
    result = ("gen_ai.evaluation.result", {"gen_ai.evaluation.name": "toxicity", "gen_ai.evaluation.score.value": 0.25})
    spans = [agent(1, 0, "scout", 0, 9, events=[result]), span(2, 1, "chat", 1, 2, CHAT)]
    return {"batches": [{"instrumentationLibrarySpans": [{"spans": spans}]}]}


@pytest.mark.parametrize("export", [langfuse, mlflow, langsmith, phoenix, jaeger, tempo])
def test_every_export_gives_the_run_and_its_score(tmp_path, export):
    (run,), reading = read(tmp_path, export())
    assert (run.agents, totals(run, {})[:3], run.gaps) == (["scout"], (1, 70, 4), ())
    assert [(score.name, score.value) for score in run.scores] == [("toxicity", 0.25)]
    assert reading.skipped.count == 0
