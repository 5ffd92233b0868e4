import gzip
import json
import re
import resource
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter as GrpcLogs
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcSpans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter as HttpLogs
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpSpans
from opentelemetry.logs import LogRecord
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from benchmarks.history import protobuf_of
from tests.servers import Service, eventually, everything_in, small_run
from tests.spans import request, span

JSON, PROTOBUF = {"content-type": "application/json"}, {"content-type": "application/x-protobuf"}
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
SECRET = "sk-proj-" + "Zq7" * 9
UNFINISHED = b"POST /v1/traces HTTP/1.1\r\nhost: [::1]\r\ncontent-type: application/json\r\ncontent-length: 99\r\n\r\n{"
BODY = json.dumps(request(small_run(1, 0))).encode()
BINARY = protobuf_of(request(small_run(1, 0)))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    yield (started := Service(tmp_path_factory.mktemp("service"), "--grpc-port", "0"))
    started.stop()
    assert started.process.returncode == 0
    assert "fault in whobroke" not in started.log


@pytest.mark.parametrize("way", ["none", "gzip", "deflate", "grpc"])
def test_the_real_exporters_deliver_spans_and_scores_without_their_secrets(service, way):
    if way == "grpc":
        spans, logs = GrpcSpans(service.grpc, insecure=True), GrpcLogs(service.grpc, insecure=True)
    else:
        spans = HttpSpans(f"{service.url}/v1/traces", compression=Compression(way))
        logs = HttpLogs(f"{service.url}/v1/logs", compression=Compression(way))
    tracing, logging = TracerProvider(), LoggerProvider()
    tracing.add_span_processor(BatchSpanProcessor(spans))
    logging.add_log_record_processor(SimpleLogRecordProcessor(logs))
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk", "input.value": f"use {SECRET}"}
    with tracing.get_tracer("test").start_as_current_span("job", attributes=attributes) as root:
        score = {"gen_ai.evaluation.name": "right", "gen_ai.evaluation.score.value": 0.5, "why": SECRET}
        logging.get_logger("test").emit(LogRecord(event_name="gen_ai.evaluation.result", attributes=score))
    tracing.shutdown()
    logging.shutdown()
    run = service.get(f"runs/{root.context.trace_id:032x}")
    assert (run["agents"], [(s["name"], s["value"]) for s in run["scores"]]) == (["clerk"], [("right", 0.5)])
    service.measured()
    assert b"use [redacted]" in everything_in(service.store)
    assert SECRET.encode() not in everything_in(service.store)


def test_a_span_counts_once_however_often_and_in_whichever_encoding_it_comes(service):
    before, document = service.get("stats")["spans"], request(small_run(7, 0) + small_run(7, 0))
    assert service.post("/v1/traces", document) == {}
    answer = service.http.post("/v1/traces", content=protobuf_of(document), headers=PROTOBUF)
    assert (answer.status_code, answer.content, answer.headers["content-type"]) == (200, b"", PROTOBUF["content-type"])
    assert service.get("stats")["spans"] == before + 5


@pytest.mark.parametrize(
    "flaw", [{"traceId": ""}, {"traceId": "abcd"}, {"spanId": "00" * 8}, {"startTimeUnixNano": "0"}]
)
def test_a_bad_span_costs_only_itself(service, flaw):
    document = request([*small_run(8, 0), span(9, 0, "bad", 0, 1) | flaw])
    assert service.post("/v1/traces", document)["partialSuccess"]["rejectedSpans"] == "1"
    answer = service.http.post("/v1/traces", content=protobuf_of(document), headers=PROTOBUF)
    partial = ExportTraceServiceResponse.FromString(answer.content).partial_success
    assert (partial.rejected_spans, "span" in partial.error_message) == (1, True)
    assert service.get(f"runs/{8:032x}")["spans"] == 5


def test_what_json_allows_and_sqlite_does_not_is_stored(service):
    odd = {
        "output.value": '{"a\\ud800": "\\ud800", "n": 99999999999999999999999}',
        "session.id": "\ud800\0",
        "big": 2**70,
    }
    document = request([span(1, 0, "na\0me \udc00", 0, 1, odd | {"gen_ai.agent.name": "\ud800"}, trace="cd" * 16)])
    assert service.http.post("/v1/traces", content=json.dumps(document), headers=JSON).json() == {}
    service.measured()
    assert "cd" * 16 in [run["id"] for run in service.get("runs")["items"]]
    assert service.http.get("/runs/cdcd").status_code == 200


def test_an_event_that_belongs_to_no_run_is_reported_as_not_kept_and_a_log_line_is_not(service):
    records = [{"body": {"stringValue": "started"}}, {"eventName": "gen_ai.choice"}]
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    assert service.post("/v1/logs", logs)["partialSuccess"]["rejectedLogRecords"] == "1"


@pytest.mark.parametrize(
    ("body", "headers"), [(b"", PROTOBUF), (b"{}", {"content-type": "Application/JSON; charset=utf-8"})]
)
def test_an_empty_request_succeeds(service, body, headers):
    assert service.http.post("/v1/traces", content=body, headers=headers).status_code == 200


def nested_protobuf():
    data = TracesData.FromString(BINARY)
    value = data.resource_spans[0].scope_spans[0].spans[0].attributes[0].value
    for _ in range(200):
        value = value.array_value.values.add()
    return data.SerializeToString()


NESTED = BODY.replace(b'{"stringValue": "search"}', b'{"arrayValue":{"values":[' * 5000 + b"]}}" * 5000)


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        pytest.param(BODY[:-20], JSON, 400, "not whole JSON", id="cut-off JSON"),
        pytest.param(BINARY[:-20], PROTOBUF, 400, "cut off", id="cut-off protobuf"),
        pytest.param(gzip.compress(BODY)[:-9], JSON | {"content-encoding": "gzip"}, 400, "cut off", id="cut-off gzip"),
        pytest.param(
            zlib.compress(BODY)[:-9], JSON | {"content-encoding": "deflate"}, 400, "cut off", id="cut-off deflate"
        ),
        pytest.param(BODY, JSON | {"content-encoding": "gzip"}, 400, "not gzip", id="not gzip"),
        pytest.param(NESTED, JSON, 400, "nested too deeply", id="nested values"),
        pytest.param(b"[" * 10**5, JSON, 400, "nested too deeply", id="nested arrays"),
        pytest.param(nested_protobuf(), PROTOBUF, 400, "nested too deeply", id="nested protobuf"),
        pytest.param(b'{"resourceSpans": 3}', JSON, 400, "not an OTLP request", id="other JSON"),
        pytest.param(BODY, {"content-type": "text/plain"}, 415, "Content-Type", id="a form's type"),
        pytest.param(BODY, JSON | {"content-encoding": "br"}, 415, "Content-Encoding", id="another encoding"),
    ],
)
def test_a_bad_body_gets_a_status_in_its_own_encoding(service, body, headers, status, words):
    answer = service.http.post("/v1/traces", content=body, headers=headers)
    message = Status.FromString(answer.content).message if headers == PROTOBUF else answer.json()["message"]
    assert (answer.status_code, words in message) == (status, True), message


def test_bodies_past_the_limit_are_refused_in_bounded_memory_while_others_are_served(serve):
    service = serve()
    bombs = {"gzip": gzip.compress(bytes(2**25), 1) * 32, "deflate": zlib.compress(bytes(2**28), 1)}

    def send(encoding):
        return service.http.post(
            "/v1/traces", content=bombs[encoding], headers=PROTOBUF | {"content-encoding": encoding}
        )

    with socket.create_connection(("127.0.0.1", service.port)) as stalled, ThreadPoolExecutor(6) as pool:
        stalled.sendall(UNFINISHED)
        answers = pool.map(send, ["gzip", "deflate"] * 3)
        assert [service.post("/v1/traces", request(small_run(n, 0))) for n in range(1, 11)] == [{}] * 10
        assert [answer.status_code for answer in answers] == [413] * 6
    assert service.http.post("/v1/traces", content=bytes(2**26 + 1), headers=PROTOBUF).status_code == 413
    assert (
        service.http.post("/v1/traces", content=(bytes(2**20) for _ in range(65)), headers=PROTOBUF).status_code == 413
    )
    if (status := Path(f"/proc/{service.process.pid}/status")).exists():
        assert int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1]) < 300_000


def test_a_request_of_nearly_64_mib_is_taken_on_both_protocols(service):
    def large(trace):
        return protobuf_of(request([span(n, 0, "x", 0, 1, {"note": "x" * 2**20}, trace=trace) for n in range(1, 64)]))

    before = service.get("stats")["spans"]
    packed = gzip.compress(large("e1" * 16), 1)
    assert (
        service.http.post("/v1/traces", content=packed, headers=PROTOBUF | {"content-encoding": "gzip"}).content == b""
    )
    with grpc.insecure_channel(service.grpc) as channel:
        assert channel.unary_unary(EXPORT)(large("e2" * 16)) == b""
        with pytest.raises(grpc.RpcError) as refused:
            channel.unary_unary(EXPORT)(BINARY[:-20])
    assert (refused.value.code(), service.get("stats")["spans"]) == (grpc.StatusCode.INVALID_ARGUMENT, before + 126)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's files")
def test_a_full_disk_asks_senders_to_retry_and_loses_nothing(serve):
    service = serve("--grpc-port", "0")
    service.post("/v1/traces", request(small_run(2, 0)))
    service.judged()
    limit = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (20_000, limit[1]))
    answer = service.http.post("/v1/traces", content=BODY, headers=JSON)
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
    with grpc.insecure_channel(service.grpc) as channel, pytest.raises(grpc.RpcError) as refused:
        channel.unary_unary(EXPORT)(BINARY)
    assert refused.value.code() == grpc.StatusCode.UNAVAILABLE
    assert (
        "RetryInfo"
        in Status.FromString(dict(refused.value.trailing_metadata())["grpc-status-details-bin"]).details[0].type_url
    )
    assert (service.http.get("/healthz").status_code, service.get("stats")["spans"]) == (503, 5)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, limit)
    assert service.http.post("/v1/traces", content=BODY, headers=JSON).status_code == 200
    assert service.get("stats")["spans"] == 10
    eventually(lambda: service.http.get("/healthz").status_code == 200)


def test_a_full_queue_asks_senders_to_retry(serve):
    service = serve()
    waiting = [socket.create_connection(("127.0.0.1", service.port)) for _ in range(256)]
    for each in waiting:
        each.sendall(UNFINISHED)
    eventually(lambda: service.http.post("/v1/traces", content=BODY, headers=JSON).headers.get("retry-after") == "1")
    for each in waiting:
        each.close()
    eventually(lambda: service.http.post("/v1/traces", content=BODY, headers=JSON).status_code == 200)
