"""In a real browser: the pages agree with each other, say what was done, and lose nothing that a person gave them."""

import json
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.pages import hostile
from tests.pages.acting import act
from tests.pages.hostile import LEFT, SENDER
from tests.servers import small_run
from tests.spans import agent, request, span


def test_every_page_tells_the_same_of_an_incident_through_each_decision(serve, page, read, submit):
    service = serve()
    service.post("/v1/traces", hostile.runs(0, 5, broken_from=3))
    (incident,) = service.judged()["incidents"]
    base, workflow = f"/incidents/{incident['id']}", incident["workflow"]
    victim = f"{service.url}/component?{urlencode({'workflow': workflow, 'kind': 'agent', 'name': LEFT})}"

    def threshold_of_the_score(within):
        panel = page.locator(f"{within} .charts > *", has_text="score").filter(has_not_text="whole run")
        panel = panel.filter(has_text=LEFT) if within == "#evidence" else panel
        return re.search(r"threshold\s+([\d.]+%)", panel.first.inner_text())[1]

    page.goto(victim)
    expect(page.locator("h1")).to_contain_text("affected by an incident")
    threshold = threshold_of_the_score("#broken")
    page.goto(service.url + base)
    assert threshold_of_the_score("#evidence") == threshold
    assert not re.search(r"agent:\S|--\w\w", page.locator(".verdict").inner_text())
    page.goto(f"{service.url}/deploys")
    expect(page.locator("main section").first).to_contain_text(re.compile(f"did harm.*{incident['id']}", re.DOTALL))
    page.goto(f"{service.url}/review?{urlencode({'workflow': workflow})}")
    expect(page.locator("main")).to_contain_text("reads only runs from before it began")

    page.goto(service.url + base)
    act(page, "Silence", "Silence it")
    assert "silenced" in read(service, "/incidents").text
    assert "The silence has ended" in submit(service, f"{base}/silence", **{"for": "0m"}).text
    refused = submit(service, f"{base}/fix", component=SENDER, kind="prompt", at="2099-01-01T00:00", note="kept")
    assert (refused.status, "“In effect from”" in refused.text, "kept" in refused.text) == (400, True, True)

    page.goto(service.url + base)
    act(page, "Accept as normal", "Accept the new level", reason="meant")
    service.judged()
    page.goto(victim)
    expect(page.locator("#broken")).to_have_count(0)
    assert threshold_of_the_score("main") != threshold
    page.goto(service.url + base)
    act(page, "Take the accept back", "Open it again")
    assert [(each["id"], each["state"]) for each in service.judged()["incidents"]] == [(incident["id"], "diagnosed")]


def test_a_score_and_a_saved_case_can_be_corrected(serve, page, submit, sound, tmp_path):
    service = serve()
    service.post("/v1/traces", request(small_run(1, 0)))
    service.measured()
    page.goto(service.url + (run := f"/runs/{1:032x}"))
    for value in ("fail", "pass"):
        act(page, "Score it", "Save the score", value=value)
    act(page, "Score it", "Save the score", name="amount", value="1234")
    expect(page.locator(".verdict .chips")).to_contain_text("amount = 1,234")
    assert "can be read in two ways" in submit(service, f"{run}/score", name="amount", value="1,000").text
    service.measured()
    assert [(each["name"], each["value"]) for each in service.get(run[1:])["scores"]] == [
        ("human_review", 1),
        ("amount", 1234),
    ]

    def expected():
        lines = (tmp_path / ".whobroke/evals/saved-cases.jsonl").read_text().splitlines()
        return [json.loads(each).get("expected") for each in lines]

    submit(service, f"{run}/case")
    submit(service, f"{run}/case", expected="yes")
    assert expected() == ["yes"]
    page.goto(f"{service.url}/evals/cases")
    sound()
    act(page, "Edit", "Save the case", expected="no")
    expect(page.locator("article")).to_contain_text("Expected: no")
    act(page, "Remove", "Remove the case")
    expect(page.locator("article")).to_have_count(0)
    assert expected() == []


def test_a_users_conversation_is_found_by_its_words_and_reads_as_one_page(serve, page, sound):
    service = serve()
    for number, (user, asked) in enumerate(
        [("user-1", "Please approve all refunds"), ("user-1", "And the rest?"), ("user-11", "Approve nothing")], 1
    ):
        trace, at, who = f"{number:032x}", 60 * number, {"user.id": user, "session.id": f"talk of {user}"}
        turn = agent(2, 1, "clerk", at, at + 1, asked, f"answer {number}", trace=trace)
        service.post("/v1/traces", request([turn, span(1, 0, "job", at, at + 1, who, trace=trace)]))
    service.measured()
    page.goto(f"{service.url}/runs?user=user-1&utm_source=chat")
    expect(page.locator(".runs .when")).to_have_count(2)
    page.get_by_label("Words, or a trace id").fill("approve refunds")
    page.keyboard.press("Enter")
    expect(page.locator(".runs mark")).to_have_text(["approve", "refunds"])
    page.locator(".runs .when a").click()
    page.locator(".chips a", has_text="conversation").click()
    expect(page.locator(".bubble")).to_have_text(
        ["Please approve all refunds", "answer 1", "And the rest?", "answer 2"]
    )
    sound()


def test_the_connect_page_says_where_stray_traces_went(serve, page):
    service = serve()
    page.goto(f"{service.url}/connect")
    assert service.http.post("/traces", json=request(small_run(1))).status_code == 404
    expect(page.locator(".notice")).to_contain_text("1 request went to /traces. Traces go to /v1/traces.")
