"""Nothing that whobroke prints, writes or sends holds a secret, a card, or by default a person's contact details."""

import json
import stat
import time

import pytest

from tests import shop
from tests.servers import eventually, everything_in
from tests.spans import T0, agent, span

KEY, MAIL, PHONE, CARD = "sk-proj-" + "Abc123Def456" * 2, "jane.doe@example.com", "+44 20 7946 0958", "4242424242424242"
ERROR = f"bad key {KEY} for {MAIL}, {PHONE}, card {CARD}"


def leaks(text, *more):
    return [each for each in (KEY[:14], CARD, *more) if each in text]


def history():
    moments = shop.times(8, 60)
    return [
        shop.run(at, ERROR if at > moments[-120] and number % 3 == 0 else None) for number, at in enumerate(moments)
    ]


def test_no_report_on_files_leaks(whobroke, tmp_path):
    file = shop.write(tmp_path / "h.jsonl", history())
    (incident,) = whobroke("check", file, "--json").json["incidents"]
    run = incident["examples"]["after"][0]
    (tmp_path / "chat.json").write_text(
        json.dumps([{"role": role, "content": ERROR} for role in ("user", "assistant")])
    )
    commands = [
        ("check", file, "--html", "report.html"),
        ("check", file, "--json"),
        ("runs", file, "--id", run),
        ("runs", file, "--json"),
        ("explain", file, "--id", run),
        ("explain", "chat.json", "--json"),
        ("incident", "postmortem", incident["id"], file),
        ("review", file, "--html", "review.html"),
        ("change", f"rotated {KEY}"),
        ("baseline", file),
    ]
    texts = [done.stdout + done.stderr for done in (whobroke(*words) for words in commands)]
    written = [path.read_text() for path in tmp_path.iterdir() if path.name not in (file, "chat.json")]
    assert (len(written), "[email " in texts[0], "[card " in texts[1]) == (4, True, True)
    assert [leaks(text, "jane.doe", "7946 0958") for text in (*texts, *written)] == [[]] * 14


def test_contact_details_can_be_let_out_but_secrets_cannot(whobroke, tmp_path):
    (tmp_path / "whobroke.toml").write_text("[privacy]\nhide_contacts = false\n")
    said = whobroke("runs", shop.write(tmp_path / "h.jsonl", [shop.run(time.time(), ERROR)]), "--json").stdout
    assert leaks(said, MAIL, PHONE) == [MAIL, PHONE]


def test_the_store_and_its_pages_keep_contact_details_and_nothing_else_does(whobroke, serve, tmp_path, hook):
    service = serve(env={"WHOBROKE_SLACK_URL": hook.url, "WHOBROKE_WEBHOOK_URL": hook.url})
    runs = [
        shop.run(time.time() - 5 - n, ERROR, root={"card": {"number": int(CARD), "cvv": "7371"}}) for n in range(20)
    ]
    service.post("/v1/traces", shop.body(runs))
    eventually(lambda: len(hook.taken()) == 2)
    assert [leaks(text, "jane.doe", "7946 0958") for text in (json.dumps(hook.taken()), service.log)] == [[], []]
    assert leaks(service.http.get(f"/runs/{runs[0][0]['traceId']}").text, MAIL) == [MAIL]
    whobroke("store", "export", "out.jsonl")
    for kept in (everything_in(service.store).decode(errors="replace"), (tmp_path / "out.jsonl").read_text()):
        assert leaks(kept, MAIL, '"7371"') == [MAIL]
    assert stat.S_IMODE((tmp_path / "out.jsonl").stat().st_mode) == stat.S_IMODE(service.store.stat().st_mode) == 0o600


def test_an_edit_to_the_privacy_settings_applies_at_once_and_a_broken_one_loosens_nothing(serve, tmp_path):
    service = serve()
    for number, settings in enumerate(["", "[privacy]\ncontent = false\n", "[privacy]\ncontnet = 1\n", "\n"], 1):
        (tmp_path / "whobroke.toml").write_text(settings)
        at, trace = time.time() - T0, f"{number:032x}"
        spans = [span(1, 0, "job", at, at, trace=trace), agent(2, 1, "nurse", at, at, f"fever {number}", trace=trace)]
        service.post("/v1/traces", shop.body([spans]))
    assert [f"fever {number}".encode() in everything_in(service.store) for number in (1, 2, 3, 4)] == [1, 0, 0, 0]
    assert "unknown setting 'privacy.contnet'" in service.log


@pytest.mark.parametrize("case", [f'Case("{KEY} and more words to make it long")', f'Case("x", id="{KEY} {MAIL}")'])
def test_eval_case_names_hold_no_secret(whobroke, tmp_path, case):
    suite = f"suite = Suite('s', target=lambda given: given, cases=[{case}], checks=[checks.exact('never')])"
    (tmp_path / "suite.py").write_text(f"from whobroke.evals import *\n{suite}")
    done = whobroke("eval", "run", "suite.py", "--junit", "junit.xml", "--out", "results.jsonl")
    shown = done.stdout + (tmp_path / "junit.xml").read_text()
    assert ("[redacted]" in shown, leaks(shown, MAIL), leaks((tmp_path / "results.jsonl").read_text())) == (
        True,
        [],
        [],
    )
