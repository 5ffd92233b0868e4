"""The real command, on the example and on small experiments."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.worlds import SETTINGS, at, system, unscored
from whobroke.model.errors import InputError
from whobroke.replay import Experiment
from whobroke.replay.recordings import Failing, draw

EXAMPLE = Path(__file__).parents[2] / "examples/four_arms.py"
APP = """
import asyncio, threading
from opentelemetry import trace
from whobroke import agent, score, tool
from whobroke.replay import Experiment

def real(what):
    open("touched", "a").write(what)

@tool
def price(item) -> str:
    real("price")
    return str(len(item))

@tool
async def stock(item):
    real("stock")
    return {"left": 3}

@agent
def shop(item, ask=price):
    answer = ask(item) + str(asyncio.run(stock(item=item))["left"])
    score("good", 0)
    return answer

def careless(item):
    try:
        return price("other")
    except Exception:
        return "caught"

def threaded(item):
    thread = threading.Thread(target=careless, args=[item])
    thread.start(), thread.join()
    return price(item)

def block(item):
    with tool("price", input=item):
        real("block")

def framework(item):
    with trace.get_tracer("x").start_as_current_span("pay", attributes={"gen_ai.tool.name": "pay"}):
        return "1"

def as_recorded(input, output):
    return output == f"{len(input)}3"

def arms(**more):
    return {"now": shop, **{name: lambda item, ask=ask: shop(item, ask) for name, ask in more.items()}}

closed = Experiment("closed", arms=arms(careless=careless, threaded=threaded, block=block), checks=[as_recorded])
boxed = Experiment("boxed", arms=arms(careless=careless), checks=[as_recorded], sandbox={"price": lambda item: "9"})
live = Experiment("live", arms=arms(careless=careless), checks=[as_recorded], live_tools=["price"])
leaky = Experiment("leaky", arms=arms(framework=framework), checks=[as_recorded], concurrency=1)

if __name__ == "__main__":
    from opentelemetry.sdk.trace import TracerProvider, export
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
    for size in range(1, 7):
        shop("x" * size)
"""


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    subprocess.run([sys.executable, EXAMPLE], cwd=(folder := tmp_path_factory.mktemp("stories")), check=True)
    return folder


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    done = subprocess.run([sys.executable, "app.py"], cwd=tmp_path, capture_output=True, check=True)
    (tmp_path / "t.json").write_bytes(done.stdout)
    (tmp_path / "touched").unlink()


def test_the_old_sender_beats_a_stronger_model_and_the_record_runs_again(whobroke, stories, tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    found = whobroke("replay", "four_arms.py:rewritten", stories / "rewritten.jsonl", "--limit", 100, "--json").json
    now, sender, model, _ = (arm["whole"] for arm in found["arms"])
    assert (found["answer"], found["gains"][""]["verdict"], now["recovery"]["value"]) == ("old sender", "overlap", 0)
    assert 0 < model["gain"]["interval"][0] < model["gain"]["interval"][1] < sender["gain"]["interval"][0]
    assert model["cost_usd"]["value"] > 4 * sender["cost_usd"]["value"]
    assert list(found["arms"][1]["receivers"]) == ["eligibility", "document", "correspondence"]
    item = found["arms"][1]["new_items"][0]
    assert (item["path"], item["flipped"]["value"]) == ("constraints[]", 1)
    text = (tmp_path / found["record"]).with_suffix(".md").read_text()
    assert ("Recovery rate" in text, "Pass rate" in text) == (True, False)
    again = whobroke("replay", found["record"], "--json").json
    assert (again["arms"], again["record"] != found["record"]) == (found["arms"], True)
    assert "with the same code, the answer was: old sender" in again["warnings"][0]


def test_the_stronger_model_can_be_the_answer(whobroke, stories):
    done = whobroke("replay", f"{EXAMPLE}:harder", stories / "harder.jsonl", "--limit", 40, "--all")
    assert done.stdout.startswith("ANSWER  stronger model")
    assert ("Pass rate" in done.stdout, "Recovery" in done.stdout) == (True, False)


def test_the_cap_stops_all_arms_alike_and_gives_no_answer(whobroke, stories):
    done = whobroke(
        "replay", f"{EXAMPLE}:harder", stories / "harder.jsonl", "--max-usd", 0.1, "--json", "--require-evidence"
    )
    counts = [arm["whole"]["recovery"]["trials"] for arm in done.json["arms"]]
    assert (done.returncode, "cap" in done.json["stopped"], max(counts) - min(counts) <= 2) == (1, True, True)


@pytest.mark.usefixtures("shop")
def test_an_unrecorded_call_reaches_no_real_tool_and_counts_for_nothing(whobroke, tmp_path):
    found = whobroke("replay", "app.py:closed", "t.json", "--json").json
    assert [(arm["whole"]["recovery"]["value"], arm["unscored"]) for arm in found["arms"]] == [
        (1, 0),
        (None, 6),
        (1, 0),
        (None, 6),
    ]
    assert 'no answer to price({"item": "other"})' in found["warnings"][1]
    assert whobroke("replay", "app.py:boxed", "t.json", "--json").json["arms"][1]["whole"]["recovery"]["trials"] == 6
    assert not (tmp_path / "touched").exists()
    whobroke("replay", "app.py:live", "t.json")
    assert (tmp_path / "touched").read_text() == "price" * 6


@pytest.mark.usefixtures("shop")
def test_a_tool_that_cannot_be_stood_in_for_stops_the_replay(whobroke, tmp_path):
    assert "an arm has reached the real pay" in whobroke("replay", "app.py:leaky", "t.json").stderr
    (tmp_path / "app.py").write_text(APP.replace("@tool\nasync", "async"))
    assert "an arm would reach the real stock" in whobroke("replay", "app.py:closed", "t.json").stderr
    assert not (tmp_path / "touched").exists()


REFUSING = """
from whobroke import agent
from whobroke.evals import Suite
from whobroke.replay import Experiment

def writer(refuses):
    return agent("writer")(lambda ask: "Sorry, I cannot help with that." if refuses(ask) else "Here it is.")

now, fixed = writer(lambda ask: "refund" in ask), writer(lambda ask: False)
trial = Experiment("e", arms={"now": now, "fixed": fixed}, live_tools=["search"])
swap = Experiment("e", arms={"now": now, "other": writer(lambda ask: "refund" not in ask)}, live_tools=["search"])
before, after = (Suite("s", target=each, cases="cases.jsonl") for each in (now, fixed))
"""


def test_from_a_refusal_incident_to_its_runs_a_test_and_a_replay(whobroke, tmp_path):
    """Some runs fail for other reasons all the while, and must not be taken for the incident's."""
    runs, refused = list(play(unscored(days=7, runs_per_day=60, payloads="prose"))), set()
    for number, run in enumerate(runs):
        if not run.error:
            run.output = run.turns[-1].output = f"{run.input}: here it is."
        if number % 20 == 1:
            run.status, run.error = "error", "unrelated"
        elif number % 3 == 0 and not run.error:
            run.input = run.turns[0].input = f"A refund for {run.input}"
            if run.start > at(5):
                run.output = run.turns[-1].output = "Sorry, I cannot help with that."
                refused.add(run.id * 2)
    write_history(tmp_path / "h.gz", runs)
    (tmp_path / "e.py").write_text(REFUSING)
    whobroke("import", "h.gz")
    name = whobroke("check", "--json").json["incidents"][0]["id"]

    listed = whobroke("runs", "--incident", name, "--json").json
    assert {run["id"] for run in listed["runs"]} == refused
    assert {run["status"] for run in listed["healthy"] if run["id"] not in refused} == {"ok"}
    assert "Sorry, I cannot help" in whobroke("runs", "--incident", name, env={"COLUMNS": "300"}).stdout

    assert "target=YOUR_APP" in whobroke("eval", "cases", "--incident", name).stdout
    failing, passing = (whobroke("eval", "run", f"e.py:{each}", "--min", 1) for each in ("before", "after"))
    assert (failing.returncode, passing.returncode, "refusal is 1" in failing.stdout) == (1, 0, True)

    assert "breaks runs that were healthy" in whobroke("replay", "e.py:swap", "--incident", name, "--json").stdout
    found = whobroke("replay", "e.py:trial", "--incident", name, "--json").json
    assert (found["answer"], found["arms"][0]["whole"]["recovery"]["trials"]) == ("fixed", len(refused))
    attached = whobroke("check", "--json").json["incidents"][0]["replays"][-1]
    assert (attached["summary"], attached["record"]) == (found["decision"], found["record"])
    assert whobroke("incident", "list", "--json").json["incidents"][0]["history"][-1]["event"] == "replayed"
    assert "it needs checks" in whobroke("replay", "e.py:trial").stderr


def test_cases_are_failing_runs_of_the_last_fourteen_days():
    runs = {run.id: run for run in play(system(Fault("drops", "finder", 1, 1), days=20, runs_per_day=60))}
    chosen, drawn = draw(runs.values(), Failing(SETTINGS), 300, latest=True)
    assert (len(chosen), 300 < drawn.eligible < drawn.runs < len(runs)) == (300, True)
    assert at(6) <= min(run.start for run in chosen) < at(7)
    assert all(run.error or any(score.value == 0 for score in run.scores) for run in chosen)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arms": {"now": str}}, "2 to 20"),
        ({"arms": {"now": str, "both": str}}, "must follow"),
        ({"live_tools": "search"}, "a list of names"),
    ],
)
def test_an_experiment_that_is_wrong(options, message):
    with pytest.raises(InputError, match=message):
        Experiment("e", **{"arms": {"a": str, "b": str}, "checks": [lambda output: True]} | options)


def test_a_record_of_format_version_1_still_runs(whobroke, tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    again = whobroke("replay", Path(__file__).parents[1] / "data/version-1/replay.json", "--json").json
    assert (again["answer"], again["cases"]) == ("old sender", 12)
    assert again["warnings"][-1].endswith("the answer was: old sender.")
