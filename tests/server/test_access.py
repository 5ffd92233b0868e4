import grpc
import pytest

from tests.servers import small_run
from tests.spans import request
from whobroke.server.access import access_for

TOKENS = {"WHOBROKE_TOKEN": "read-and-decide", "WHOBROKE_SEND_TOKEN": "send-only"}


def test_each_token_opens_only_its_own_doors(serve):
    service = serve("--grpc-port", "0", env=TOKENS)

    def statuses(header):
        headers = {"authorization": header}
        sent = [
            service.http.post("/v1/traces", json=request(small_run(1)), headers=headers),
            service.http.post("/api/v1/gauges", json={"name": "g", "value": 1}, headers=headers),
        ]
        read = [service.http.get(path, headers=headers) for path in ("/", "/runs", "/metrics", "/api/v1/stats")]
        decided = service.http.post("/api/v1/incidents/x/ack", json={"reason": "mine"}, headers=headers)
        return [{each.status_code for each in group} for group in (sent, read, [decided])]

    assert statuses("Bearer read-and-decide") == [{200}, {200}, {404}]
    assert statuses("bearer send-only") == [{200}, {403}, {403}]
    assert statuses("Bearer read") == statuses("") == statuses("Basic !") == [{401}] * 3
    assert service.http.get("/", auth=("me", "read-and-decide")).status_code == 200
    assert service.http.get("/healthz", headers={"authorization": ""}).status_code == 200
    with grpc.insecure_channel(service.grpc) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        assert export(b"", metadata=[("authorization", "Bearer send-only")]) == b""
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            export(b"")


def test_a_web_page_cannot_reach_the_service(serve):
    service = serve("--allow-host", "traces.example")
    cases = [
        ({"host": f"localhost:{service.port}"}, 200),
        ({"host": "[::1]:4318"}, 200),
        ({"host": "Traces.Example"}, 200),
        ({"origin": service.url}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "localhost.rebound.example"}, 403),
        ({"host": "[broken"}, 403),
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ]
    for headers, status in cases:
        assert service.http.get("/api/v1/runs", headers=headers).status_code == status, headers
        assert service.http.post("/v1/traces", json={}, headers=headers).status_code == status, headers
    form = service.http.post("/api/v1/changes", content='{"note": "x"}', headers={"content-type": "text/plain"})
    assert form.status_code == 415


@pytest.mark.parametrize(
    ("words", "env", "said"),
    [
        (["--host", "0.0.0.0"], {}, "Set WHOBROKE_TOKEN"),
        ([], {"WHOBROKE_SEND_TOKEN": "a"}, "needs a different WHOBROKE_TOKEN"),
        ([], {"WHOBROKE_SLACK_URL": "hooks.example/T0/secret"}, "not a URL"),
    ],
)
def test_an_unsafe_start_is_refused_before_anything_is_opened(whobroke, tmp_path, words, env, said):
    done = whobroke("serve", *words, env=env)
    assert (done.returncode, said in done.stderr, "T0/secret" in done.stderr) == (2, True, False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("env", "names", "allowed"),
    [(TOKENS, [], True), (TOKENS, ["other"], False), ({}, [], False), ({}, ["whobroke"], True)],
)
def test_on_a_network_any_name_will_do_only_with_a_token(env, names, allowed):
    access = access_for("0.0.0.0", names, None, env, without_token=not env)
    assert (access.foreign({"host": "whobroke:4318"}) is None) == allowed


def test_a_second_service_on_the_same_port_or_store_is_refused(serve, whobroke):
    service = serve()
    assert "cannot listen here" in whobroke("serve", "--port", service.port, "--store", "other.db").stderr
    assert "another whobroke is at work" in whobroke("serve", "--port", 0).stderr
