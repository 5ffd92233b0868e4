"""The whole loop, through the real process."""

import gzip
import json
import random
import re
import shutil
import subprocess
import sys
import threading
import time

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from standardwebhooks import Webhook

from tests.servers import eventually, everything_in, small_run
from tests.spans import T0, request
from tests.worlds import at
from whobroke.model.clock import HOUR, iso

SIGNING = "whsec_" + "c2lnbmluZy1rZXktZm9yLXRlc3Rz"


def batches(history, seed=None):
    documents = [json.loads(line) for line in gzip.decompress(history.read_bytes()).splitlines()]
    spans = [each for d in documents for each in d["resourceSpans"][0]["scopeSpans"][0]["spans"]]
    if seed is not None:
        random.Random(seed).shuffle(spans)
    return [request(spans[at : at + 300], {"service.name": "simulated"}) for at in range(0, len(spans), 300)]


def test_shuffled_spans_give_the_files_verdict_and_one_signed_alert(serve, whobroke, hook, broken_history):
    service = serve(env={"WHOBROKE_WEBHOOK_URL": hook.url, "WHOBROKE_WEBHOOK_SECRET": SIGNING})
    for batch in batches(broken_history, seed=1):
        service.post("/v1/traces", batch)
    expected = whobroke("check", broken_history, "--json").json
    assert service.judged() == expected == whobroke("check", "--json").json
    (alert,), (incident,) = eventually(hook.taken), expected["incidents"]
    assert (alert["event"], alert["components"], alert["page"]) == ("opened", ["finder"], True)
    assert Webhook(SIGNING).verify(hook.requests[0].body, dict(hook.requests[0].headers)) == alert
    page = service.http.get(alert["link"]).text
    assert incident["summary"] in page
    assert "hands to checker" in service.http.get(f"/runs/{incident['examples']['after'][0]}").text
    assert incident["summary"] in re.sub("</?code>", "`", service.http.get("/").text)
    assert service.get(f"incidents/{incident['id']}").items() >= incident.items()

    assert whobroke("incident", "ack", incident["id"], "--reason", "on it").returncode == 0
    assert service.post(f"incidents/{incident['id']}/silence", {"reason": "night", "for": "8h"})["silenced_until"]
    assert whobroke("incident", "accept", incident["id"], "--reason", "meant").returncode == 0
    assert [each["state"] for each in service.judged()["incidents"]] == ["accepted"]
    (kept,) = service.get("incidents")["items"]
    assert [(e["event"], e["text"][-5:]) for e in kept["history"][-3:]] == [
        ("acknowledged", "on it"),
        ("silenced", "night"),
        ("accepted", "meant"),
    ]
    eventually(lambda: not service.get("stats")["alerts"]["waiting"])
    assert [each["event"] for each in hook.taken()] == ["opened", "accepted"]


def test_reported_changes_gauges_and_scores_reach_the_report(serve, whobroke, broken_history):
    service = serve()
    assert whobroke("import", broken_history).returncode == 0
    change = {"note": "new parser", "component": "finder", "kind": "migration", "time": iso(at(16))}
    assert [service.post("changes", change)["stored"] for _ in range(2)] == [1, 0]
    gauges = [
        {"name": "index", "value": 0.99 if day < 16 else 0.6, "time": iso(at(day) + HOUR)} for day in range(10, 18)
    ]
    service.post("gauges", gauges)
    service.measured()
    run = service.get("runs", limit=1)["items"][0]["id"]
    score = {"trace_id": run.upper(), "name": "kept", "value": True, "agent": "writer"}
    assert [service.post("scores", score)["stored"] for _ in range(2)] == [1, 0]
    assert {"name": "kept", "value": 1, "label": None, "agent": "writer"} in service.get(f"runs/{run}")["scores"]
    (incident,) = service.judged()["incidents"]
    assert [each["summary"] for each in incident["changes"]] == ["new parser", "gauge index 0.99 → 0.6"]
    pages = [service.get("metrics", limit=20)]
    while pages[-1]["next"]:
        pages.append(service.get("metrics", limit=20, cursor=pages[-1]["next"]))
    assert [m["metric"] for page in pages for m in page["items"]] == [
        m["metric"] for m in service.get("verdict")["workflows"][0]["metrics"]
    ]


def test_the_api_pages_through_runs_and_names_what_is_wrong_with_a_request(serve):
    service = serve()
    service.post(
        "/v1/traces", request([each for n in range(1, 8) for each in small_run(n, n // 2, root={"session.id": "s"})])
    )
    service.measured()
    pages = [service.get("runs", limit=3)]
    while pages[-1]["next"]:
        pages.append(service.get("runs", limit=3, cursor=pages[-1]["next"]))
    assert [[(int(r["id"], 16), r["turn"]) for r in page["items"]] for page in pages] == [
        [(n, n) for n in numbers] for numbers in ((7, 6, 5), (4, 3, 2), (1,))
    ]
    assert (service.get(f"runs/{5:032x}")["turn"], service.get("runs", status="error")["items"]) == (5, [])
    assert len(service.get("runs", since=T0 + 2)["items"]) == 2
    wrong = {
        "runs?limit=0": 400,
        "runs?cursor=x": 400,
        "runs?since=soon": 400,
        "runs?stats=ok": 400,
        "runs/00001": 404,
        "runs/ff": 404,
    }
    for path, status in (wrong | {"incidents/none": 404, "incidents?state=x": 400, "nothing": 404}).items():
        answer = service.http.get(f"/api/v1/{path}")
        assert (answer.status_code, len(answer.json()["error"]) > 20) == (status, True), path
    for path, body, said in [
        ("scores", {"trace_id": "ab", "name": "n"}, "`value` or a `label`"),
        ("gauges", [{"name": "n", "valeu": 1}], "valeu"),
    ]:
        answer = service.http.post(f"/api/v1/{path}", json=body)
        assert (answer.status_code, said in answer.json()["error"]) == (400, True)


def test_an_outage_pages_on_day_one_and_its_text_stays_text(serve, hook):
    secret, markup = "ghp_" + "a1B2" * 9, "<script>x</script> <!channel>"
    settings = f"""
        [alerts.routes]
        chat = {{ to = "slack", url = "{hook.url}/slack" }}
        pager = {{ to = "pagerduty", url = "{hook.url}/pager" }}
        """
    service = serve(
        settings=settings, env={"WHOBROKE_PAGERDUTY_KEY": "routing", "WHOBROKE_HEARTBEAT_URL": f"{hook.url}/beat"}
    )
    began = time.time() - T0 - 200  # An outage is over only once good runs have come for two minutes.
    failing = [
        small_run(n, began, error=f"{markup} refused {secret} on try {n}" if n % 2 else None) for n in range(1, 22)
    ]
    service.post("/v1/traces", request([each for run in failing for each in run]))
    (page,), (chat,) = eventually(lambda: hook.taken("/pager")), eventually(lambda: hook.taken("/slack"))
    assert (
        page["payload"]["summary"]
        == f"[Critical] Outage: tool search is failing with {markup} refused [redacted] on try *"
    )
    assert "<" not in chat["text"]
    assert {block["text"]["type"] for block in chat["blocks"] if "<!" in block["text"]["text"]} == {"plain_text"}
    for path in (page["links"][0]["href"], "/", f"/runs/{1:032x}"):
        text = service.http.get(path).text
        assert ("&lt;script&gt;" in text, "<script>" in text) == (True, False)
    name = service.get("incidents", state="open")["items"][0]["id"]
    service.post(f"incidents/{name}/ack", {"reason": f"rotating {secret}"})
    service.post("changes", {"note": f"rotated {secret}"})
    service.post("/v1/traces", request([each for n in range(30, 100) for each in small_run(n)]))
    eventually(lambda: len(hook.taken("/pager")) == 3 and len(hook.taken("/slack")) == 2)
    assert [(e["event_action"], e["dedup_key"], e["routing_key"]) for e in hook.taken("/pager")] == [
        (action, f"whobroke-{name}", "routing") for action in ("trigger", "acknowledge", "resolve")
    ]
    assert "/beat" in [each.path for each in hook.requests]
    service.judged()
    for place in (everything_in(service.store), service.log.encode(), *(each.body for each in hook.requests)):
        assert secret.encode() not in place
    assert hook.url not in service.log


def test_a_failing_tick_and_a_failing_route_are_reported(serve, hook, other_hook, tmp_path):
    (tmp_path / "whobroke-thresholds.toml").write_text("version = ")
    other_hook.usual, urls = 410, {"a": other_hook.url, "b": f"{hook.url}/b"}
    routes = "".join(f'[alerts.routes.{name}]\nto = "webhook"\nurl = "{url}"\n' for name, url in urls.items())
    service = serve(settings=routes)
    failed = eventually(lambda: hook.taken("/b"))[0]
    assert (failed["kind"], "whobroke-thresholds.toml" in failed["evidence"][0]) == ("tick_failed", True)
    assert service.http.get("/healthz").json()["problems"] == ["the last tick failed"]
    service.post("gauges", {"name": "anything", "value": 1})
    eventually(lambda: "Alerts to the route a cannot be delivered" in [each["title"] for each in hook.taken("/b")])
    (tmp_path / "whobroke-thresholds.toml").unlink()
    eventually(lambda: ("tick_failed", "resolved") in [(each["kind"], each["event"]) for each in hook.taken("/b")])
    eventually(lambda: service.http.get("/healthz").status_code == 200)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed; Debian has it in `prometheus`")
def test_promtool_accepts_the_metrics(serve):
    service = serve(settings='[rules."odd \\"name\\"\\n"]\ngauge = "g"\nbelow = 1')
    service.post("/v1/traces", request(small_run(1)))
    service.judged()
    answer = service.http.get("/metrics")
    checked = subprocess.run(["promtool", "check", "metrics"], input=answer.content, capture_output=True, check=False)
    assert (checked.returncode, checked.stderr) == (0, b"")
    assert answer.headers["content-type"].startswith("text/plain; version=0.0.4")
    assert {"whobroke_stored_spans 5.0", 'whobroke_received_records_total{outcome="stored"} 5.0'} <= set(
        answer.text.splitlines()
    )
    assert 'state="broken"} 1.0' in answer.text


def test_twenty_kills_lose_no_span_and_no_alert_and_open_nothing_twice(serve, whobroke, hook, broken_history):
    """Each life opens one more rule's case, and the webhook is down for some of them."""
    settings = "".join(f'[rules.r{n}]\ngauge = "g{n}"\nbelow = 1\n' for n in range(20))
    options, rng = {"settings": settings, "env": {"WHOBROKE_WEBHOOK_URL": hook.url}}, random.Random(4)
    history, acknowledged, numbers = batches(broken_history), [], iter(range(1, 10**9))

    def send(url):
        with httpx2.Client() as client:
            while True:
                try:
                    batch = history.pop() if history else None
                except IndexError:
                    batch = None
                fresh = (
                    []
                    if batch
                    else [each for _ in range(10) for each in small_run(next(numbers), at(19) // 10**9 - T0)]
                )
                document = batch or request(fresh)
                try:
                    client.post(f"{url}/v1/traces", json=document).raise_for_status()
                except httpx2.HTTPError:
                    history.append(document)
                    return
                acknowledged.append(len(document["resourceSpans"][0]["scopeSpans"][0]["spans"]))
                time.sleep(0.03)

    for life in range(20):
        hook.usual = 503 if life % 3 == 1 else 200
        service = serve(**options)
        assert service.get("stats")["spans"] >= sum(acknowledged)
        if life == 10:  # From here on, the kills also meet an open incident.
            service.judged()
        service.post("gauges", {"name": f"g{life}", "value": 0})
        senders = [threading.Thread(target=send, args=[service.url]) for _ in range(2)]
        for sender in senders:
            sender.start()
        time.sleep(rng.uniform(0.1, 1.6))
        service.process.kill()
        for sender in senders:
            sender.join()
    hook.usual, service = 200, serve(**options)
    for batch in history:
        service.post("/v1/traces", batch)
        acknowledged.append(len(batch["resourceSpans"][0]["scopeSpans"][0]["spans"]))
    service.judged()
    assert service.get("stats")["spans"] == sum(acknowledged)
    assert sum(run["spans"] for run in whobroke("runs", "--json").json["runs"]) == sum(acknowledged)
    eventually(
        lambda: len(service.get("notices")["items"]) >= 20 and not service.get("stats")["alerts"]["waiting"], 300
    )
    (incident,) = service.get("incidents")["items"]
    assert (incident["components"], [e["event"] for e in incident["history"]].count("opened")) == (["finder"], 1)
    opened = {
        each["id"]: each for each in hook.taken() if each["event"] == "opened" and each["kind"] in ("rule", "incident")
    }
    assert len(opened) == len({each["incident"] for each in opened.values()}) == 21


def test_an_assistant_can_ask_what_broke_and_changes_nothing(broken_store, tmp_path):
    before = everything_in(tmp_path / ".whobroke/store.db")[: 2**20]

    async def talk():
        command = StdioServerParameters(command=sys.executable, args=["-m", "whobroke", "mcp"], cwd=tmp_path)
        async with Client(command) as client:

            async def ask(name, **arguments):
                return json.loads((await client.call_tool(name, arguments)).content[0].text)

            assert all(tool.annotations.read_only_hint for tool in (await client.list_tools()).tools)
            (incident,) = (await ask("what_broke"))["incidents"]
            assert incident["causes"][0]["component"] == "finder"
            example = (await ask("get_incident", id=incident["id"]))["examples"]["after"][0]
            assert (await ask("get_run", id=example))["handoffs"][1]["sender"] == "finder"
            assert (
                len((await ask("list_runs", limit=2))["items"])
                == len((await ask("list_metrics", limit=2))["items"])
                == 2
            )
            assert (await ask("list_incidents"))["items"] == []
            missing = await client.call_tool("get_run", {"id": "feed"})
            assert (missing.is_error, "no run has the trace id" in missing.content[0].text) == (True, True)

    anyio.run(talk)
    assert everything_in(tmp_path / ".whobroke/store.db")[: 2**20] == before


def test_the_demo_alerts_once_and_names_the_sender(whobroke):
    alert = whobroke("demo", "--serve", "--exit", "--port", 0, "--json").json
    assert (alert["event"], alert["components"]) == ("opened", ["intake"])
    assert whobroke("store", "info", "--store", "whobroke-demo/simulated.db", "--json").json["alerts"] == {
        "waiting": 0,
        "sent": 1,
        "failed": 0,
    }
