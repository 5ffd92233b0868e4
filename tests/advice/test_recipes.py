"""What `doctor` advises, run against the real libraries. The heavy ones are in `tests/peers/test_advice.py`."""

import inspect
import re
import shlex

import pytest

from tests.advice import apps, cases, recorded_tools
from tests.advice.backend import PROJECT, TOKENS_IN, TOKENS_OUT
from tests.advice.running import Bench
from whobroke.report import doctor
from whobroke.report.recipes import CONNECTING, RECIPES


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield (started := Bench(tmp_path))
    started.backend.close()


def test_every_recipe_has_a_case():
    assert {(case.lack, case.key) for case in cases.CASES} == {(lack, key) for lack in RECIPES for key in RECIPES[lack]}
    assert set(cases.CONNECTED) == set(CONNECTING)


def test_the_only_advice_outside_the_recipes_is_that_which_is_tested_below():
    built = re.findall(r'\bLack\(\s*"(\w+)",(.*?)(?=\n    (?:if|\w+ =)|\n\n)', inspect.getsource(doctor), re.DOTALL)
    assert {kind for kind, rest in built if "recipe(" not in rest} == {"prices", "history"}


@pytest.mark.parametrize("framework", cases.frameworks(in_peers=False))
def test_connecting_a_framework_gives_its_whole_run(bench, framework):
    cases.check_connecting(bench, framework)


@pytest.mark.parametrize("case", cases.cases(in_peers=False))
def test_a_recipe_adds_what_was_lacking(bench, case):
    cases.check_recipe(bench, case)


def test_langsmiths_feedback_names_its_project_as_newer_servers_require(bench):
    bench.backend.langsmith_flags = {"ch_query_enabled": False, "sdb_query_enabled": True}
    (folder,) = bench.run(apps.LANGSMITH.with_code(inside=apps.code_of(RECIPES["scores"]["LangSmith"])))
    assert f'"session_id": "{PROJECT}"' in (bench.folder / folder / "rows.jsonl").read_text()
    assert [score["agent"] for score in bench.ask("runs", folder)["runs"][0]["scores"]] == ["researcher"]


def advice(bench, sent):
    (workflow,) = bench.ask("doctor", *sent)["workflows"]
    return {lack["kind"]: lack["add"] for lack in workflow["missing"]}


def test_the_advised_prices_give_a_cost(bench):
    app = cases.PLAIN._replace(text=cases.PLAIN.text.replace("gpt-6-luna", "house/small-v1.5"))
    sent = bench.run(app)
    (bench.folder / "whobroke.toml").write_text("\n".join(advice(bench, sent)["prices"]))
    assert bench.ask("runs", *sent)["runs"][0]["cost_usd"] == pytest.approx((TOKENS_IN * 0.4 + TOKENS_OUT * 1.6) / 1e6)


def test_the_advised_commands_run(bench):
    many = cases.PLAIN.with_code(call="for _ in range(60): research(question)")
    (before,), (after,) = bench.run(many), bench.run(many)
    ids = [run["id"] for run in bench.ask("runs", after)["runs"]]
    (bench.folder / "scores.csv").write_text("run_id,correct\n" + "".join(f"{each},1\n" for each in ids))
    advised = advice(bench, [after])

    def words(kind):
        command = shlex.split(advised[kind][-1].partition("whobroke ")[2])
        return [{"AFTER": after, "FILE": after, "BEFORE": before}.get(word, word) for word in command]

    assert bench.ask(*words("history"))["workflows"][0]["runs_judged"] == 60
    assert bench.ask(*words("scores"))["runs"] == 60
    assert "scores" not in advice(bench, words("scores")[1:])


@pytest.mark.parametrize("framework", recorded_tools.frameworks(in_peers=False))
def test_a_recording_answers_for_a_frameworks_tool(bench, framework):
    recorded_tools.check_playback(bench, framework)
