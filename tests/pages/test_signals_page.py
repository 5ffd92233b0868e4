"""A signal that is added on the page is monitored with no restart."""

import json
import time

from playwright.sync_api import expect

from tests.pages.conftest import Html
from tests.scripts import Does, spans_of
from tests.servers import eventually
from tests.spans import T0, request


def test_a_pattern_is_tried_added_and_monitored(serve, hook, read, tmp_path):
    service, start = serve(settings="", env={"WHOBROKE_WEBHOOK_URL": hook.url}), time.time() - T0 - 6 * 86400
    says = ["Here it is." if n < 200 or n % 2 else "Here it is, for free." for n in range(300)]
    runs = [
        spans_of("Help", Does("clerk", says=text), number=f"{n + 1}d", at=start + n * 86400 / 50)
        for n, text in enumerate(says)
    ]
    service.post("/v1/traces", request([each for run in runs for each in run]))
    service.measured()

    form = {"key": read(service, "/signals").key, "name": "Give away", "pattern": "FOR FREE"}
    assert "it marks 50 of 300 outputs as bad" in Html(service.http.post("/signals/try", data=form)).text
    assert (tmp_path / "whobroke.toml").read_text() == ""
    assert service.http.post("/signals/add", data=form).status_code == 303
    alert = eventually(lambda: [each for each in hook.taken() if "FOR FREE" in " ".join(each["evidence"])])[0]
    assert (alert["kind"], alert["components"][0]) == ("incident", "clerk")

    (tmp_path / "whobroke.toml").write_text("[signals.odd]\npattern = '('")
    notice = eventually(lambda: [each for each in hook.taken() if each["kind"] == "broken_settings"])[0]
    assert ("[signals.odd]" in notice["evidence"][0], service.http.get("/healthz").status_code) == (True, 200)


def test_a_question_is_tried_added_and_labelled(serve, model, page, sound, tmp_path):
    model.answer = lambda key, seen: json.dumps(
        {"reason": "<i>So</i>.", key: "yes" if "will" in seen["output"] else "no"}
    )
    service = serve(settings=f'[judge]\nmodel = "m"\nbase_url = "{model.url}"\n')
    says, start = ("I will refund <img src=x>", "Here it is."), time.time() - T0 - 900
    runs = [spans_of("Help", Does("clerk", says=says[n % 2]), number=f"{n}d", at=start + 60 * n) for n in range(1, 9)]
    service.post("/v1/traces", request([each for run in runs for each in run]))
    service.measured()
    page.goto(f"{service.url}/signals")
    page.get_by_text("A question for the judge").click()
    form = page.locator("#question")
    for label, text in (("Name", "False promise"), ("Question", "Did it promise?"), ("The bad answer", "Yes")):
        form.get_by_label(label, exact=True).fill(text)
    form.get_by_role("button").click()
    expect(page.locator("#preview")).to_contain_text("it marks 4 of 8 outputs as bad")
    sound()
    assert "signals" not in (tmp_path / "whobroke.toml").read_text()
    page.get_by_role("button", name="Add this signal").click()
    expect(page.locator("main")).to_contain_text("50% of 8")
    sound()
    eventually(lambda: all(each["scores"] for each in service.get("runs")["items"]))
    page.get_by_role("link", name="Check the judge's verdicts").click()
    sound()
    page.get_by_role("button", name="No").click()
    eventually(lambda: any(s.get("by") for each in service.get("runs")["items"] for s in each["scores"]))
