"""Under default settings, `check` and `eval compare` never say that all is well when it is not, or is not known."""

import random
import re
import time

import pytest

from tests import shop
from tests.servers import eventually
from tests.shop import DAY, HOUR
from whobroke.model.clock import iso, parse_time
from whobroke.model.settings import Settings
from whobroke.signals.score_names import better


def kinds(report):
    return {notice["kind"] for notice in report["notices"]}


@pytest.mark.parametrize("entry", ["answer", "POST /chat"], ids=["the same workflow", "another name"])
def test_runs_that_crash_before_their_first_agent_are_failed_runs(whobroke, tmp_path, hook, entry):
    crashes = [shop.crash(at, entry) for at in shop.times(1, 60)]
    file = shop.write(tmp_path / "h.jsonl", shop.history(days=5, hours_ago=24) + crashes)
    done = whobroke("check", file, "--json")
    assert (done.returncode, done.json["status"]) == (1, "critical")
    (incident,) = done.json["incidents"]
    assert (incident["workflow"], incident["causes"][0]["kind"]) == (f"shop/{entry}", "workflow")
    assert incident["summary"] == f"Outage: shop/{entry} is failing with KeyError: 'M'"
    whobroke("import", file)
    assert whobroke("check", env={"WHOBROKE_WEBHOOK_URL": hook.url}).returncode == 1
    assert [alert["page"] for alert in hook.taken() if alert["kind"] == "outage"] == [True]


def test_a_health_check_that_fails_now_and_then_is_no_outage(whobroke, tmp_path):
    probes = [shop.crash(at, "GET /health") for at in shop.times(5, 8)]
    done = whobroke("check", shop.write(tmp_path / "h.jsonl", shop.history(days=5) + probes), "--json")
    assert (done.returncode, done.json["status"]) == (0, "nominal")


@pytest.mark.parametrize("days_before", [[40], [25, 24, 23, 22, 21], [300] * 80], ids=["one", "a trickle", "a trial"])
def test_stray_early_runs_do_not_shrink_the_baseline(whobroke, tmp_path, days_before):
    early = [shop.run(time.time() - days * DAY + number) for number, days in enumerate(days_before)]
    report = whobroke("check", shop.write(tmp_path / "h.jsonl", early + shop.history(days=17)), "--json").json
    assert report["workflows"][0]["baseline"]["runs"] >= 13.9 * 60


@pytest.mark.parametrize("service", ["shop", "staging"])
@pytest.mark.parametrize("days_ahead", [20, 26_000])
def test_runs_dated_in_the_future_do_not_move_the_present(whobroke, tmp_path, service, days_ahead):
    real = shop.write(tmp_path / "h.jsonl", shop.history(days=8, broken_days=2))
    future = shop.write(
        tmp_path / "f.jsonl", [shop.run(time.time() + days_ahead * DAY + n) for n in range(60)], service
    )
    alone, beside = (whobroke("check", *files, "--json").json for files in ([real], [real, future]))
    assert [each["causes"][0]["component"] for each in alone["incidents"]] == ["search"]
    assert (beside["now"], beside["incidents"]) == (alone["now"], alone["incidents"])


def test_a_comparison_that_could_not_be_made_has_not_passed(whobroke, tmp_path):
    old = shop.write(tmp_path / "old.jsonl", shop.history(days=1, a_day=100))
    new = shop.write(tmp_path / "new.jsonl", shop.history(days=1, a_day=100), "shop-pr-17")
    done = whobroke("check", new, "--before", old)
    assert (done.returncode, "has not passed" in done.stderr) == (1, True)
    assert whobroke("check", new, "--before", old, "--allow-inconclusive").returncode == 0
    assert whobroke("check", old, "--before", old).returncode == 0


def test_an_outage_fails_a_check_that_has_no_baseline(whobroke, tmp_path):
    file = shop.write(tmp_path / "h.jsonl", shop.history(days=1, a_day=100, broken_days=0.3, share=1))
    done = whobroke("check", file)
    assert (done.returncode, done.stdout.split("(")[0]) == (1, "CRITICAL  1 open incident ")
    assert [whobroke("check", file, "--metric", each).returncode for each in ("cost", "failure")] == [0, 1]


@pytest.mark.parametrize(
    ("passes", "flags", "status"),
    [(0, [], 1), (4, [], 1), (5, [], 0), (0, ["--allow-inconclusive"], 0), (4, ["--margin", "0.25"], 0)],
)
def test_an_inconclusive_eval_goes_by_its_estimate(whobroke, tmp_path, passes, flags, status):
    for name, count in (("a.csv", 5), ("b.csv", passes)):
        (tmp_path / name).write_text("case,passed\n" + "".join(f"c{n},{n < count}\n" for n in range(5)))
    done = whobroke("eval", "compare", "a.csv", "b.csv", *flags, "--json")
    assert (done.json["verdict"], done.returncode) == ("inconclusive", status)


@pytest.mark.parametrize(("factor", "status"), [(1.8, "degraded"), (1.52, "unknown"), (1.05, "nominal")])
def test_a_large_shift_from_one_day_to_the_next_is_never_passed_over(whobroke, tmp_path, factor, status):
    midnight = time.time() // DAY * DAY - 20 * DAY
    for day, slow in enumerate((1, factor)):
        moments = (midnight + day * DAY + number * 280 for number in range(300))
        runs = [shop.run(at, model_seconds=3 * slow, tool_name=f"tool_{n % 12}") for n, at in enumerate(moments)]
        shop.write(tmp_path / f"{day}.jsonl", runs)
    done = whobroke("check", "1.jsonl", "--before", "0.jsonl", "--json")
    assert (done.json["status"], done.returncode) == (status, status != "nominal")
    assert ("large_shift" in kinds(done.json)) == (status == "unknown")


def test_a_busy_healthy_workflow_does_not_hide_an_outage_in_another(whobroke, tmp_path, hook):
    shop.write(tmp_path / "busy.jsonl", [shop.run(at) for at in shop.times(0.02, 20_000)])
    failing = [shop.run(at, "HTTP 403") for at in shop.times(0.02, 600)]
    shop.write(tmp_path / "small.jsonl", failing, "returns")
    failing = [shop.run(at, "HTTP 403") for at in shop.times(0.02, 600)]
    shop.write(tmp_path / "eu.jsonl", failing, **{"deployment.environment.name": "eu"})
    whobroke("import", "busy.jsonl", "small.jsonl", "eu.jsonl")
    assert whobroke("check", env={"WHOBROKE_WEBHOOK_URL": hook.url}).returncode == 1
    (alert,) = hook.taken()
    assert (alert["components"], sorted(alert["workflows"])) == (["search"], ["returns/answer", "shop/answer (eu)"])


@pytest.mark.parametrize(
    ("way", "names"),
    [
        ("high", "unbiased refund_accuracy glossary_match harmlessness no_pii error_free answerRelevancy thumbs_up"),
        ("high", "hallucination_detection_accuracy non_toxic passes_toxicity_filter CSAT meets_requirements"),
        ("low", "toxicity hallucination_rate incorrect unsafe thumbsDown not_helpful pii_leak tool_errors irrelevant"),
        (None, "refund qualität 品質 grade_7 pii_check jailbreak_success costume terror_plot insight"),
    ],
)
def test_a_scores_direction_comes_from_whole_words(way, names):
    assert {name: better(name, Settings()) for name in names.split()} == dict.fromkeys(names.split(), way)


@pytest.mark.parametrize(("name", "before", "after"), [("unbiased", 0.95, 0.3), ("qs", 0.95, 0.3), ("qs", 0.05, 0.7)])
def test_a_score_that_collapses_opens_an_incident_whatever_its_name(whobroke, tmp_path, name, before, after):
    chance, moments = random.Random(3), shop.times(10, 60)
    runs = [shop.run(at, scores={name: chance.random() < (after if at > moments[-120] else before)}) for at in moments]
    report = whobroke("check", shop.write(tmp_path / "h.jsonl", runs), "--json").json
    assert [each["causes"][0]["component"] for each in report["incidents"]] == ["finder"]
    assert ("score_direction" in kinds(report)) == (name == "qs")


def test_silence_is_told_by_files_by_cron_and_by_a_service(whobroke, serve, tmp_path, hook):
    file = shop.write(tmp_path / "h.jsonl", runs := shop.history(days=8, a_day=100, hours_ago=6))
    report = whobroke("check", file, "--json").json
    assert (report["status"], "traffic_stopped" in kinds(report)) == ("unknown", True)
    whobroke("import", file, "--store", "cron.db")
    done = whobroke("check", "--store", "cron.db")
    assert (done.returncode, done.stdout.split("(")[0]) == (1, "UNKNOWN  runs have stopped coming ")
    serve(env={"WHOBROKE_WEBHOOK_URL": hook.url}).post("/v1/traces", shop.body(runs))
    assert [(alert["kind"], alert["page"]) for alert in eventually(hook.taken)] == [("traffic_stopped", True)]


@pytest.mark.parametrize(("open_hours", "silent"), [(range(7, 17), False), (range(24), True)], ids=["night", "day"])
def test_silence_is_judged_against_the_hour_of_the_day(whobroke, tmp_path, open_hours, silent):
    moments = [at for at in shop.times(9, 200, hours_ago=7) if (time.time() - at) % DAY // HOUR in open_hours]
    report = whobroke("check", shop.write(tmp_path / "h.jsonl", list(map(shop.run, moments))), "--json").json
    assert (report["status"], "traffic_stopped" in kinds(report)) == ("unknown" if silent else "nominal", silent)


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ((r'(run/error" = .*threshold = )[\d.]+', r"\g<1>5"), "run/error: the threshold 5 can never be passed"),
        ((r'(run/error" = .*threshold = )[\d.]+', r"\g<1>nan"), "run/error: the threshold nan can never be passed"),
        ((r'(run/error" = .*method = )"\w+"', r'\1"sigmas"'), "run/error: there is no method 'sigmas'"),
        ((r'(run/error" = .*method = )"\w+"', r'\1"fixed"'), "run/error: the method cannot be changed"),
    ],
)
def test_an_edited_threshold_that_cannot_work_is_refused(whobroke, tmp_path, edit, said):
    whobroke("baseline", file := shop.write(tmp_path / "h.jsonl", shop.history(days=3)))
    path = tmp_path / "whobroke-thresholds.toml"
    path.write_text(re.sub(*edit, path.read_text()))
    done = whobroke("check", file)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('[thresholds."run/error"]\nmethod = "fixed"\nvalue = 5', "`value = 5` can never be passed by run/error"),
        ('[runs]\nlabels = ["teir"]', "no run has the attribute 'teir'"),
        ('[runs]\nlabels = ["order"]', "'order' has too many different values"),
        ('[rules.fails]\nmetric = "error"\nstatistic = "mean"\nabove = 5', "`above = 5` is no limit for error"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(whobroke, tmp_path, settings, said):
    runs = [shop.run(at, root={"tier": "free", "order": f"o{number}"}) for number, at in enumerate(shop.times(3, 60))]
    file = shop.write(tmp_path / "h.jsonl", runs)
    (tmp_path / "whobroke.toml").write_text(settings)
    done = whobroke("import" if "rules" in settings else "check", file)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("hours_later", [0, 2])
def test_an_accepted_incident_stays_closed(whobroke, tmp_path, broken_history, hours_later):
    (found,) = whobroke("check", broken_history, "--json").json["incidents"]
    until = iso(parse_time(found["detected_at"]) + hours_later * 3600 * 10**9)
    assert whobroke("incident", "accept", found["id"], broken_history, "--until", until).returncode == 0
    done = whobroke("check", broken_history, "--json")
    assert (done.returncode, [(each["id"], each["state"]) for each in done.json["incidents"]]) == (
        0,
        [(found["id"], "accepted")],
    )
