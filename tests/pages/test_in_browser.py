"""Real Chromium against the real service."""

import json
import re

from playwright.sync_api import expect

from tests.pages import hostile
from tests.pages.acting import act
from tests.pages.hostile import LEFT, MARKUP, PAYLOAD, SENDER
from tests.servers import eventually, small_run
from tests.spans import agent, chat, request, span, tool

TOKEN = "a-token-for-tests"


def test_from_the_alerts_link_to_a_validated_fix(serve, hook, page, sound):
    service = serve(env={"WHOBROKE_WEBHOOK_URL": hook.url, "WHOBROKE_TOKEN": TOKEN})
    service.post("/v1/traces", hostile.runs(0, 5, broken_from=3))
    link = eventually(hook.taken)[0]["link"]

    page.goto(link)
    page.get_by_label("Token").fill("not it")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not the token")
    sound()
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page).to_have_url(link)
    expect(page.locator("h1")).to_contain_text(f"The agent {SENDER} now leaves")
    expect(page.get_by_text("Start a fix")).to_be_in_viewport()
    page.set_viewport_size({"width": 390, "height": 844})
    expect(page.locator(".verdict h1")).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 1200, "height": 800})
    expect(page.locator("#shape tr", has_text="changed").first).to_contain_text("field")
    expect(page.locator("#examples .differs").first).to_contain_text("empty in the failing run")
    expect(page.locator("#changes .added")).to_contain_text("Be brief")
    assert all(page.locator(f"#evidence {part}").count() for part in (".band", ".onset", ".detected", ".change"))
    sound()

    for where in ("#path .wide .culprit", "#routing a", ".crumbs a >> nth=1", "#runs .when a", ".steps .model .number"):
        page.locator(where).first.click()
        expect(page.locator("main")).to_contain_text(MARKUP)
        sound()
    expect(page.locator("main")).to_contain_text("</svg></pre><script>hacked()</script>")
    for name in ("Overview", "Deploys", "Signals", "Runs", "Incidents"):
        page.get_by_role("navigation", name="Main").get_by_role("link", name=name).click()
        sound()
    page.locator(".cases a").click()

    act(page, "Acknowledge", "Acknowledge it", reason=PAYLOAD)
    expect(page.get_by_role("status")).to_contain_text("Acknowledged")
    act(page, "Start a fix", "Start the fix", component=LEFT, kind="model")
    expect(page.locator("main")).to_contain_text(f"The diagnosis names {SENDER}, and not {LEFT}")
    sound()
    page.get_by_role("link", name="Back to the incident").click()
    act(page, "Start a fix", "Start the fix", note=MARKUP)
    expect(page.locator("#fixes h3")).to_contain_text(re.compile("watching.*The prompt fix"))

    service.post("/v1/traces", hostile.runs(5, 7))
    expect(page.locator("#fixes h3")).to_contain_text("validated")  # With no reload.
    expect(page.locator(".verdict .badge").first).to_contain_text("resolved")
    assert page.locator("#evidence .mark.fix").count()
    sound()
    page.get_by_role("button", name="Sign out").click()
    page.goto(link)
    expect(page.locator("h1")).to_have_text("Sign in")


def test_a_page_follows_new_data_but_takes_nothing_from_under_the_hands(serve, page, sound):
    service = serve()
    page.goto(service.url)
    expect(page.locator("h1")).to_have_text("No runs yet")
    sound()
    service.post("/v1/traces", request(small_run(1, 0)))
    expect(page.locator("main")).to_contain_text("1 of 50 runs")
    expect(page.locator("main")).to_contain_text("No scores")

    page.goto(f"{service.url}/runs")
    page.get_by_label("Agent", exact=True).fill("WRITER")
    service.post("/v1/traces", request(small_run(2, 60)))
    expect(page.locator("#live")).to_have_text("Show new data")
    expect(page.get_by_label("Agent", exact=True)).to_have_value("WRITER")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{service.url}/runs?agent=WRITER")
    expect(page.locator(".runs .when")).to_have_count(2)


def test_by_keyboard_alone_a_run_is_scored(serve, page):
    service = serve()
    service.post("/v1/traces", request(small_run(1, 0)))
    page.goto(f"{service.url}/runs/{1:032x}")
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "Score it":
            break
    for key in ("Enter", "Tab", "Tab", *"fail", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".chips")).to_contain_text("human_review = fail")
    assert [(each["name"], each["value"]) for each in service.get(f"runs/{1:032x}")["scores"]] == [("human_review", 0)]


def test_a_run_of_30000_spans_opens_small_and_loads_the_rest_on_demand(serve, page, read, sound):
    spans = [span(1, 0, "batch", 0, 10_000)]
    for turn in range(10_000):
        own = 2 + 3 * turn
        spans.append(
            agent(
                own,
                1,
                f"worker {turn % 200}{MARKUP}",
                turn,
                turn + 0.9,
                gave=f"item {turn} " + "<" * 3000 * (turn < 99),
            )
        )
        spans += [
            chat(own + 1, own, turn, turn + 0.4),
            tool(own + 2, own, "fetch", turn + 0.4, turn + 0.8, error="no" * (turn % 2) or None),
        ]
    service = serve()
    service.post("/v1/traces", request(spans))
    service.measured()
    first = read(service, "/runs/abab")
    assert (first.size < 2_000_000, "29,900 of 30,000 steps are not yet shown" in first.text) == (True, True)
    assert read(service, "/runs/abab", **{"from": 0}).size < 2_000_000
    page.goto(f"{service.url}/runs/abab")
    expect(page.locator("#step-2")).to_contain_text("item 0 <<<")
    page.get_by_role("link", name="Load more").click()
    expect(page.locator("#more")).to_contain_text("29,800 of 30,000")
    expect(page.locator(".steps > li")).to_have_count(200)


def test_results_are_compared_and_a_judges_sample_is_labelled(serve, whobroke, model, page, sound, tmp_path):
    (tmp_path / "suite.py").write_text(f"""
from whobroke.evals import *
judge = Judge({PAYLOAD!r}, model="house", base_url={model.url!r}, name={MARKUP!r})
cases = [Case(each + {PAYLOAD!r}, id=each + {MARKUP!r}) for each in ("=good", "bad", "good too")]
suite = Suite("s", target=str, cases=cases, checks=[judge])
""")
    whobroke("eval", "run", "suite.py")
    results = tmp_path / ".whobroke/evals/s.jsonl"
    results.with_name("earlier.jsonl").write_bytes(results.read_bytes())
    service = serve()
    page.goto(f"{service.url}/evals")
    sound()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("h1")).to_contain_text("inconclusive")
    page.get_by_role("link", name="s", exact=True).click()
    expect(page.locator("h1")).to_contain_text("67% pass")
    sound()
    page.get_by_role("link", name="Label a sample").click()
    sound()
    page.keyboard.press("f")
    page.get_by_role("button", name="Take the last label back").click()
    for done in range(3):
        expect(page.locator("main")).to_contain_text(f"{done} of 3 are labelled")
        page.wait_for_load_state()
        page.keyboard.press("p")
    expect(page.locator("main")).to_contain_text("The whole sample is labelled")
    with page.expect_download() as caught:
        page.get_by_role("link", name="Download it").click()
    caught.value.save_as(tmp_path / "labels.csv")
    assert "\"'=good" in (tmp_path / "labels.csv").read_text(encoding="utf-8-sig")
    found = json.loads(whobroke("eval", "calibrate", "labels.csv", "--json").stdout)
    assert found["confusion"] == [[2, 0], [1, 0]]
