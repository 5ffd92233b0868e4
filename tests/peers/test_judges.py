"""Trying, adding and checking a signal in a real browser."""

import json
import time

from playwright.sync_api import expect

from tests.scripts import Does, spans_of
from tests.servers import eventually
from tests.spans import T0, request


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
