import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.evals.apps import PRICES, think
from tests.servers import eventually
from whobroke import agent
from whobroke.evals import Case, Suite, checks, run
from whobroke.model.errors import InputError

CASES = [Case(n, n) for n in range(12)]


async def cancels(_):
    raise asyncio.CancelledError


async def sleeps(_):
    await asyncio.sleep(600)


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (sys.exit, "SystemExit"),
        (lambda _: next(iter([])), "StopIteration"),
        (cancels, "CancelledError"),
        (sleeps, "no answer within"),
        (lambda _: threading.Event().wait(), "no answer within"),
    ],
)
def test_a_crash_or_a_hang_of_the_target_is_a_failure(target, reason):
    report = run(Suite("s", target=target, cases=CASES[:2], timeout=0.05 if "within" in reason else 60)).report
    assert (report["pass_rate"], report["scored"]) == (0, 2)
    assert reason in report["failures"][0]["reason"]


@pytest.mark.parametrize("is_async", [False, True])
def test_trials_run_side_by_side_and_keep_their_own_spans(is_async):
    threads, tasks = threading.Barrier(4), asyncio.Barrier(4)

    def plain(n):
        with agent(f"agent_{'abcdefghijkl'[n]}"):
            threads.wait(60)
        return n

    async def awaited(n):
        with agent(f"agent_{'abcdefghijkl'[n]}"):
            await tasks.wait()
        return n

    cases = [Case(n, route=[f"agent_{'abcdefghijkl'[n]}"]) for n in range(12)]
    run(Suite("s", target=awaited if is_async else plain, cases=cases, checks=[checks.route(exact=True)])).require()


@pytest.mark.parametrize("concurrency", [1, 2])
def test_spans_of_a_bare_thread_are_kept_or_owned_up_to(concurrency):
    def target(n):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(agent("far")(str), n).result()

    report = run(Suite("s", target=target, cases=CASES, checks=[checks.route("far")], concurrency=concurrency)).report
    assert (report["passed"], "12 spans began" in str(report["warnings"])) == ((12, False), (0, True))[concurrency - 1]


def test_a_target_cannot_spoil_its_case_and_runs_inside_a_loop():
    async def test():
        return run(Suite("s", target=lambda items: items.pop(), cases=[Case([1], 1, id="a")]), trials=3, only="a")

    assert asyncio.run(test()).report["passed"] == 3


def test_the_cap_holds_with_trials_side_by_side_and_a_higher_one_goes_on():
    Path("whobroke.toml").write_text(PRICES)
    calls = []

    def capped(usd):
        suite = Suite("s", target=lambda n: calls.append(n) or think() or n, cases=CASES, concurrency=8, max_usd=usd)
        return run(suite, out="results.jsonl")

    stopped = capped(0.55)
    assert (len(calls), stopped.report["not_run"], "cap" in stopped.report["stopped"]) == (5, 7, True)
    with pytest.raises(AssertionError, match="7 unscored"):
        stopped.require(0.9)
    capped(2).require()
    assert sorted(calls) == list(range(12))


def test_a_cap_is_not_kept_by_counting_an_unknown_price_as_nothing():
    report = run(Suite("s", target=lambda n: think() or n, cases=CASES, max_usd=5)).report
    assert (report["scored"], "cost of house is unknown" in report["stopped"]) == (1, True)


def test_earlier_results_are_kept_and_other_files_left_alone():
    for _ in range(3):
        run(Suite("s", target=str, cases=CASES), out="results.jsonl")
    assert len(list(Path().glob("results*.jsonl"))) == 3
    Path("notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a results file"):
        run(Suite("s", target=str, cases=CASES), out="notes.txt")


SUITE = """
from whobroke.evals import Case, Judge, Suite

def target(n):
    print("noise")
    with open("calls", "a") as file:
        file.write(f"{{n}}\\n")
    return f"good {{n}}"

judge = Judge("Good.", model="house", base_url="{url}", cache=False)
suite = Suite("my suite", target=target, cases=[Case(n) for n in range(8)], checks=[judge], concurrency=2)
"""


def test_after_a_kill_nothing_is_paid_for_twice(model, whobroke):
    Path("suite.py").write_text(SUITE.format(url=model.url))
    usual = model.answer
    model.answer = lambda key, shown: (int(shown["input"]) < 3 or model.released.wait()) and usual(key, shown)
    first = subprocess.Popen([sys.executable, "-m", "whobroke", "eval", "run", "suite.py"], stderr=subprocess.DEVNULL)
    eventually(lambda: len(model.requests) == 5)
    assert "another run is writing" in whobroke("eval", "run", "suite.py").stderr
    first.kill()
    first.wait()
    model.released.set()
    with (results := Path(".whobroke/evals/my-suite.jsonl")).open("a") as file:
        file.write('{"type":"trial","case":"7","tri')
    assert whobroke("eval", "report", results, "--min", "0.9").returncode == 1

    again = whobroke("eval", "run", "suite.py", "--json", "--min", "100%")
    assert (again.returncode, again.json["passed"], "Going on" in again.stderr) == (0, 8, True)
    assert "uncalibrated" in again.json["gate"]["caveats"][0]
    assert sorted(Path("calls").read_text().split()) == list("01234567")
    assert len(model.requests) == 10  # The two that were under way are asked again.


def test_changed_code_does_not_go_on_from_old_trials(whobroke):
    Path("suite.py").write_text(
        "from app import f\nfrom whobroke.evals import *\ns = Suite('s', target=f, cases=[Case(1, 1)])"
    )
    Path("app.py").write_text("f = lambda n: 'wrong'")
    whobroke("eval", "run", "suite.py", "--out", "r.jsonl")
    Path("r.jsonl").write_text("".join(Path("r.jsonl").read_text().splitlines(keepends=True)[:-1]))
    Path("app.py").write_text("f = lambda n: n")
    done = whobroke("eval", "run", "suite.py", "--out", "r.jsonl", "--json")
    assert (done.json["pass_rate"], "the code has changed" in done.stderr) == (1, True)


HOSTILE = r"""
from whobroke import agent
from whobroke.evals import *
TEXT = "\n::error::x \x1b[2J\x00\ud83d\uffff <img src=x> [a](http://b.example) | @all sk-" + "a1B2" * 8
suite = Suite("s", target=agent("a")(lambda _: TEXT), cases=[Case(1, "no", id=TEXT[:-35]), Case(2, TEXT), Case(3)])
"""


def test_what_ci_is_given(whobroke):
    Path("suite.py").write_text(HOSTILE)
    words = "--min", "0.5", "--junit", "out/junit.xml", "--traces", "spans.jsonl", "--out", "r.jsonl"
    done = whobroke("eval", "run", "suite.py", *words, env={"GITHUB_STEP_SUMMARY": "summary.md"})
    assert done.returncode == 1
    assert "\x1b" not in done.stdout
    assert not any(line.lstrip().startswith("::") for line in done.stdout.splitlines())
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["4", "2", "1"]
    summary = Path("summary.md").read_text()
    assert "### FAILED" in summary
    assert not any(markup in summary for markup in (" <img", "[a](", "http://", "@all"))
    assert not any("a1B2a1B2" in Path(name).read_text() for name in ("r.jsonl", "spans.jsonl", "summary.md"))
    assert [each["environment"] for each in whobroke("runs", "spans.jsonl", "--json").json["runs"]] == ["eval"] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "makes no Suite"),
        ("\nimport nowhere", "suite.py:2: ModuleNotFoundError"),
        ("from whobroke.evals import *\na, b = Suite('a'), Suite('b')", "suite.py:NAME, from a and b"),
        ("from whobroke.evals import *\na = Suite('a', target=str, cases='gone.csv')", "gone.csv: cannot be read"),
    ],
)
def test_a_suite_that_cannot_be_run(whobroke, text, message):
    Path("suite.py").write_text(text)
    done = whobroke("eval", "run", "suite.py")
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_results_of_the_first_version_open_and_those_of_a_later_one_are_refused(whobroke):
    kept = Path(__file__).parents[1] / "data/version-1/results.jsonl"
    report = whobroke("eval", "report", kept, "--json").json
    assert (report["passed"], report["scored"], report["components"][0]["alone"]["trials"]) == (2, 3, 2)
    Path("new.jsonl").write_text(json.dumps({"type": "header", "whobroke_results": 2}))
    assert "Upgrade whobroke" in whobroke("eval", "report", "new.jsonl").stderr
