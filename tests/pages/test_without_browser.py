"""The pages and their forms over plain HTTP, so with no script."""

import gzip
import json
import shutil
import sys
from pathlib import Path

import httpx2
import pytest

from tests.pages import hostile
from tests.pages.hostile import LEFT, MARKUP, SENDER
from tests.scripts import Does, Use, spans_of
from tests.servers import eventually, small_run
from tests.spans import request

DATA = Path(__file__).parents[1] / "data"
HTML = {"accept": "text/html"}


@pytest.fixture
def broken(tmp_path):
    (path := tmp_path / "broken.json").write_text(json.dumps(hostile.runs(0, 5, broken_from=3)))
    return path


def test_every_decision_can_be_made_on_the_incidents_page(serve, whobroke, broken, read, submit, tmp_path):
    whobroke("import", broken)
    whobroke("contract", "learn", "--baseline-until", "2030-03-20")
    hook = [sys.executable, "-c", "import os; open('undone', 'a').write('x'); exit(os.path.exists('refuse'))"]
    service = serve(settings=f"[fixes]\nrollback = {json.dumps(hook)}")
    (incident,) = service.judged()["incidents"]
    base = f"/incidents/{incident['id']}"
    assert len(read(service, f"{base}/runs").links("/runs/")) > 20
    assert json.loads(service.http.get(f"{base}/cases.jsonl").text.splitlines()[0])["signal_limits"]
    (tmp_path / "whobroke-decisions.toml").write_text(f"""version = 1
[[hypothesis]]
id = "h1"
model = "m"
at = 2030-03-22T00:00:00Z
component = {json.dumps(LEFT)}
text = "<b>It is the receiver.</b>"
incident = "{incident["id"]}"
workflow = {json.dumps(incident["workflow"])}
since = {incident["onset"]}
""")
    handoff = read(service, "/handoff", workflow=incident["workflow"], sender=SENDER, receiver=LEFT)
    assert (
        "broken Checked on the latest 200 payloads" in handoff.text,
        "is filled ✓ nominal 100%" in handoff.text.split("note")[0],
    ) == (True, False)
    assert (
        "Against the true route"
        in read(service, "/component", workflow=incident["workflow"], kind="agent", name=SENDER).text
    )
    eventually(lambda: "<b>It is the receiver.</b>" in read(service, base).text)
    assert (
        "has rejected it: no"
        in submit(service, f"{base}/opinion", hypothesis="h1", verdict="reject", shown_by="no").text
    )
    assert "silenced until" in submit(service, f"{base}/silence", **{"for": "4h"}).text

    fix = {"component": LEFT, "kind": "code"}
    assert "Nothing was recorded" in submit(service, f"{base}/fix", **fix).text
    assert "Did you mean" in submit(service, f"{base}/fix", component=LEFT[1:], kind="code").text
    assert "against advice, for this reason: I know" in submit(service, f"{base}/fix", **fix, override="I know").text
    name = service.judged()["fixes"][0]["id"]
    (tmp_path / "refuse").touch()
    assert "Nothing is recorded" in submit(service, f"{base}/rollback", fix=name).text
    (tmp_path / "refuse").unlink()
    for _ in range(2):
        assert "Rolled back: useless" in submit(service, f"{base}/rollback", fix=name, reason="useless").text
    assert (tmp_path / "undone").read_text() == "xx"

    assert submit(service, f"{base}/accept").status == 400
    assert "Accepted: meant" in submit(service, f"{base}/accept", reason="meant").text
    (incident,) = service.judged()["incidents"]
    assert (incident["state"], incident["fixes"][0]["state"]) == ("accepted", "rolled_back")
    assert incident["hypotheses"][0]["state"] == "rejected"


def test_files_are_shown_with_no_store_and_no_alert_and_decisions_outlast_them(
    serve, whobroke, broken, hook, read, submit, tmp_path
):
    options = [broken, "--baseline-until", "2030-03-20T12:00"]
    (tmp_path / "temporary").mkdir()
    service = serve(*options, env={"WHOBROKE_WEBHOOK_URL": hook.url, "TMPDIR": str(tmp_path / "temporary")})
    (expected,) = whobroke("check", *options, "--json").json["incidents"]
    assert read(service, "/").links("/incidents/") == [base := f"/incidents/{expected['id']}"]
    assert service.http.post("/v1/traces", json=request(small_run(1))).status_code == 409
    assert "watching" in submit(service, f"{base}/fix", component=SENDER, kind="prompt").text
    service.stop()
    assert [each["component"] for each in whobroke("fix", "status", *options, "--json").json["fixes"]] == [SENDER]
    assert (hook.taken(), list((tmp_path / "temporary").iterdir()), (tmp_path / ".whobroke").exists()) == (
        [],
        [],
        False,
    )


def test_a_session_opens_pages_and_no_other_site_can_act_with_it(serve):
    service = serve(env={"WHOBROKE_TOKEN": "secret", "WHOBROKE_SEND_TOKEN": "sender"})
    service.post("/v1/traces", request(small_run(1, 0)))
    run, score = f"/runs/{1:032x}", {"name": "n", "value": "1"}
    with httpx2.Client(base_url=service.url, headers=HTML) as browser:
        assert browser.get(f"{run}?explain=1").headers["location"] == f"/sign-in?next=%2Fruns%2F{1:032x}%3Fexplain%3D1"
        assert "set-cookie" not in browser.post("/sign-in", data={"token": "sender"}).headers
        for elsewhere in ("//elsewhere.example", "https://elsewhere.example", "/\\elsewhere.example", "/\t/x"):
            answer = browser.post("/sign-in", data={"token": "secret", "next": elsewhere})
            assert answer.headers["location"] == "/"
        assert {"HttpOnly", "SameSite=lax"} <= set(answer.headers["set-cookie"].split("; "))
        shown = browser.get(run)
        assert "unsafe" not in shown.headers["content-security-policy"]
        key = {"key": shown.text.partition('name="key" value="')[2][:64]}
        for fields, headers in (
            ({}, {}),
            ({"key": "é"}, {}),
            (key, {"origin": "https://elsewhere.example"}),
            (key, {"sec-fetch-site": "same-site"}),
        ):
            assert browser.post(f"{run}/score", data=score | fields, headers=headers).status_code == 403
        assert browser.post("/api/v1/gauges", json={"name": "g", "value": 1}).status_code == 401
        assert service.get(run[1:])["scores"] == []
        assert browser.post(f"{run}/score", data=score | key).status_code == 303
        cookies = dict(browser.cookies)
        service.stop()
        for token, status in (("another", 401), ("secret", 200)):
            service = serve(env={"WHOBROKE_TOKEN": token}, port=service.port)
            assert httpx2.get(service.url + run, cookies=cookies).status_code == status
            service.stop() if status == 401 else browser.post("/sign-out", data=key)
        assert httpx2.get(service.url + run, cookies=cookies).status_code == 401


def test_a_run_shows_its_cause_and_its_conversation_and_becomes_a_case(serve, whobroke, read, submit, tmp_path):
    talk = {"session.id": "talk", "app.tier": "gold"}
    repeats = Does("clerk", *[Use("look", {"q": 1}, "nothing")] * 4, says="done")
    service = serve()
    for number, turn in enumerate([Does("clerk", says="hello"), repeats, Does("clerk", says="bye")], 1):
        asked = f"question {number} from someone@example.com"
        service.post("/v1/traces", request(spans_of(asked, turn, number=number, at=100 * number, attributes=talk)))
    service.measured()
    shown = read(service, "/runs/2c")
    assert all(each in shown.text for each in ("the agent clerk", "blamed step", "thrash", "Turn 2 this run"))
    assert {link[:8] for link in shown.links("/runs/")} == {"/runs/1c", "/runs/2c", "/runs/3c"}
    assert "Saved as an eval case" in submit(service, "/runs/2c/case", expected='{"answer": 42}').text
    assert "already" in submit(service, "/runs/2c/case").text
    (case,) = map(json.loads, service.http.get("/evals/saved-cases.jsonl").text.splitlines())
    assert (case["expected"], case["labels"], case["input"][:10]) == ({"answer": 42}, {"tier": "gold"}, "question 2")
    spans = service.http.get("/runs/2c/spans.jsonl")
    assert spans.headers["content-disposition"].startswith("attachment")
    assert len(whobroke("runs", "-", "--json", stdin=spans.content).json["runs"][0]["tool_calls"]) == 4


def test_what_cannot_be_shown_says_what_to_do(serve, read, tmp_path):
    shutil.copytree(DATA / "version-1", folder := tmp_path / "results")
    (folder / "table.csv").write_text("a,b\n1,2\n")
    service = serve("--evals", "results")
    service.http.post("/v1/traces", content="x", headers={"content-type": "text/plain"})
    assert "1 request got 415" in read(service, "/").text
    service.post("/v1/traces", request(small_run(1, 0)))
    for path, status, said in (
        ("/runs/ffff", 404, "yet to come, or past retention"),
        (f"/runs/{1:032x}/steps/99", 404, "counted from 0"),
        (f"/runs/{1:032x}?from=x", 400, "not a whole number"),
        ("/runs?since=yesterday", 400, "Write 2030-01-31"),
        ("/runs?label=eu", 400, "region = eu"),
        ("/runs?score=a<b", 400, "quality < 0.5"),
        ("/runs?finding=lop", 400, "Did you mean 'loop'"),
        ("/runs?agnet=x", 400, "is not a filter"),
        ("/runs?agent=%ff%00", 200, "Take one away"),
        (f"/incidents/{MARKUP}", 404, "incident list"),
        ("/component?workflow=x&kind=agent&name=y", 404, "next verdict"),
        ("/evals/0", 404, "Evals page lists"),
        ("/evals", 200, "table.csv"),
        ("/static/../../../pyproject.toml", 404, "overview"),
    ):
        found = read(service, path)
        assert (found.status, said in found.text) == (status, True), path
    links = read(service, "/evals").links("/evals/")
    assert [read(service, each).status for each in links] == [200, 200]


def test_a_store_of_format_1_gets_its_pages_and_its_index(serve, read, tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((DATA / "version-1/store.db.gz").read_bytes()))
    service = serve("--store", "old.db")
    (incident,) = read(service, "/incidents").links("/incidents/")
    assert "Root cause" in read(service, incident).text
    agent = service.judged()["workflows"][0]["agents"][0]["agent"]
    assert len(read(service, "/runs", agent=agent).links("/runs/")) == 50
    assert "Metrics against their thresholds" in read(service, read(service, incident).links("/component")[0]).text
