"""The real command, in its own process."""

import re
import subprocess
from html.parser import HTMLParser
from itertools import islice
from pathlib import Path

import pytest

from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.manual import block, commands_in, not_printed
from tests.spans import T0, TRACE, agent, chat, line, span
from tests.worlds import system

DATA = Path(__file__).parents[1] / "data"
UNTIL = "--baseline-until", "2030-01-14"
HOSTILE = "\x1b]0;x\x07\x9b2J\u202e<script>[red]\n::error::"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("histories")
    broken = system(Fault("drops", "planner", 9, 1), runs_per_day=70)
    hostile = system(Fault("drops", HOSTILE, 9, 1), days=10, runs_per_day=40)
    hostile.agents[0].name = HOSTILE
    busy = system(*broken.faults, runs_per_day=200)
    histories = {
        "broken": play(broken),
        "costly": play(system(Fault("verbose", "finder", 9, 0.4), days=11.3, runs_per_day=70)),
        "hostile": play(hostile),
        "before": islice(play(busy, 2.0), 200),
        "also_before": islice(play(busy, 1.0), 200),
        "after": islice(play(busy, 9.5), 200),
    }
    for name, runs in histories.items():
        write_history(folder / name, runs)
    return folder


def test_the_demo_prints_what_the_readme_shows_and_the_quick_start_works_on_its_files(whobroke, tmp_path):
    done = whobroke("demo")
    assert done.returncode == 0
    assert re.search(r"Root cause +agent intake, confidence 0\.9", done.stdout)
    assert "+ Sum the request up in one short paragraph." in done.stdout
    assert 'class="box culprit"' in (tmp_path / "whobroke-demo/report.html").read_text()
    check, runs, explain, status, _ = re.findall(r"^  whobroke (.*whobroke-demo.*)", done.stdout, re.MULTILINE)
    assert sorted(re.search(r"Victims +(.*)", done.stdout)[1].strip().split(", ")) == ["flights", "hotels", "visas"]
    assert '"requirements": []' in " ".join(whobroke(*runs.split()).stdout.split())
    assert re.search(r"REFUSED +A model fix to visas.*VALIDATED +The prompt fix \w+ to intake", done.stdout, re.DOTALL)
    assert re.search(r"no scores.*Root cause +tool find_sailing, confidence 0\.9.*»2026-", done.stdout, re.DOTALL)
    assert [(tmp_path / each.split()[1]).is_file() for each in (check, explain)] == [True, True]
    assert [each["state"] for each in whobroke(*status.split(), "--json").json["fixes"]] == ["validated"]

    assert not_printed(block("README.md", "text"), done.stdout) == []
    (tmp_path / "traces").mkdir()
    (tmp_path / "whobroke-demo/traces.jsonl.gz").rename(tmp_path / "traces/weeks.jsonl.gz")
    steps = commands_in("docs/quickstart.md")
    assert len(steps) == 5
    for words, shown in steps:
        assert not_printed(shown, whobroke(*words).stdout) == [], words


def test_check_exits_by_what_is_open_and_writes_nothing(whobroke, files, tmp_path):
    done = whobroke("check", files / "broken", *UNTIL, "--json")
    assert (done.returncode, done.json["status"], done.json["schema_version"]) == (1, "critical", 1)
    assert whobroke("check", files / "broken", *UNTIL, "--until", "2030-01-16").returncode == 0
    assert list(tmp_path.iterdir()) == []


def test_the_gate_can_be_limited(whobroke, files):
    def status(*options):
        return whobroke("check", files / "costly", *UNTIL, *options).returncode

    assert [status("--metric", "cost"), status("--metric", "score"), status("--fail-on", "critical")] == [1, 0, 0]
    assert status("--metric", "scroe") == 2


def test_two_batches_whatever_their_dates(whobroke, files):
    report = whobroke("check", files / "after", "--before", files / "before", "--json").json
    assert (report["runs"], [each["causes"][0]["component"] for each in report["incidents"]]) == (200, ["planner"])
    done = whobroke("check", files / "also_before", "--before", files / "before", "--html", "report.html")
    assert (done.returncode, done.stdout.split()[0]) == (0, "NOMINAL")


def test_a_canary_against_the_version_beside_it(whobroke, tmp_path):
    def run(number):
        canary, trace = number % 2, f"{number + 1:032x}"
        spans = [
            agent(1, 0, "a", number, number + 1, trace=trace, error="boom" if canary and number % 3 == 0 else None)
        ]
        return line(spans, {"service.version": f"v{canary}", "deployment.environment.name": ("prod", "canary")[canary]})

    (tmp_path / "traces").write_text("".join(map(run, range(300))))
    for side in ("version=v0", "environment=PROD"):
        (incident,) = whobroke("check", "traces", "--baseline-where", side, "--json").json["incidents"]
        assert [(each["before"]["value"], each["after"]["n"]) for each in incident["evidence"][:1]] == [(0, 150)]


def test_a_burst_of_runs_is_judged_as_a_batch(whobroke, tmp_path):
    def run(number):
        error = "boom" if number >= 300 and number % 3 == 0 else None
        return line([agent(1, 0, "a", number, number + 0.5, trace=f"{number + 1:032x}", error=error)])

    (tmp_path / "traces").write_text("".join(map(run, range(600))))
    assert whobroke("check", "traces", "--baseline-until", T0 + 300).returncode == 1
    assert whobroke("baseline", "traces", "--baseline-until", T0 + 300).returncode == 0
    assert whobroke("check", "traces", "--since", T0 + 300).returncode == 1


def test_too_little_evidence_is_said_and_fails_only_if_required(whobroke):
    recording = DATA / "frameworks/strands-native/tool_retry.otlp.json.gz"
    done = whobroke("check", recording, "--html", "report.html")
    assert done.returncode == 0
    assert all(
        text in " ".join(done.stdout.split())
        for text in ("not enough evidence", "invoice service timed out", "costliest")
    )
    assert whobroke("check", recording, "--require-evidence").returncode == 1


def test_committed_thresholds_judge_later_files_and_may_not_loosen_without_a_reason(whobroke, files, tmp_path):
    assert whobroke("baseline", files / "broken", *UNTIL).returncode == 0
    later = whobroke("check", files / "broken", "--since", "2030-01-15", "--json").json
    assert [each["causes"][0]["component"] for each in later["incidents"]] == ["planner"]
    assert whobroke("baseline", files / "broken", *UNTIL, "--check").returncode == 0
    looser = whobroke("baseline", files / "broken", "--check")
    assert (looser.returncode, "agent:finder/score:correct" in looser.stdout) == (1, True)
    assert whobroke("baseline", files / "broken", "--check", "--reason", "harder cases").returncode == 0

    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Thresholds"]):
        subprocess.run(git + words, cwd=tmp_path, check=True)
    path = tmp_path / "whobroke-thresholds.toml"
    committed = path.read_text()
    for edit, status in (("threshold = 0.5", 1), ('threshold = 0.5, reason = "flaky supplier"', 0)):
        path.write_text(re.sub(r'("run/error" = .*?)threshold = [\d.]+', rf"\1{edit}", committed))
        assert whobroke("baseline", "--check").returncode == status


def test_files_of_format_version_1_still_open(whobroke, files):
    stored = DATA / "version-1"
    options = [word for name in ("thresholds", "decisions") for word in (f"--{name}", stored / f"{name}.toml")]
    (incident,) = whobroke("check", files / "costly", *options, "--config", stored / "settings.toml", "--json").json[
        "incidents"
    ]
    assert (incident["state"], incident["changes"][0]["summary"]) == ("accepted", "longer notes")


def test_accept_and_change(whobroke, files):
    assert whobroke("change", "longer notes", "--component", "finder", "--at", "2030-01-16").returncode == 0
    (incident,) = whobroke("check", files / "costly", *UNTIL, "--json").json["incidents"]
    assert [change["summary"] for change in incident["changes"]] == ["longer notes"]
    assert incident["id"] in whobroke("incident", "accept", "nope", files / "costly", *UNTIL).stderr
    assert whobroke("incident", "accept", incident["id"], files / "costly", *UNTIL, "--reason", "meant").returncode == 0
    done = whobroke("check", files / "costly", *UNTIL, "--json")
    assert (done.returncode, [(each["id"], each["state"]) for each in done.json["incidents"]]) == (
        0,
        [(incident["id"], "accepted")],
    )


def test_runs_reads_standard_input_finds_a_run_by_any_trace_id_and_reports_skips(whobroke):
    other = "cd" * 16
    spans = line([agent(1, 0, "a", 0, 1), agent(2, 0, "b", 2, 3, trace=other, links=[{"traceId": TRACE}])])
    done = whobroke("runs", "-", "--id", other[:8].upper(), "--json", stdin=f"oops\n{spans}".encode())
    assert [(run["id"], run["agents"]) for run in done.json["runs"]] == [(TRACE, ["a", "b"])]
    assert (done.returncode, done.json["skipped"]["count"], "standard input:1" in done.stderr) == (0, 1, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["runs", "missing"], "missing: cannot be read"),
        (["check", "-"], "standard input:1: the file is empty"),
        (["doctor"], "Give a file or folder"),
        (["runs", DATA / "quirks/unknown_model.otlp.json", "--since", "tuesday"], "'tuesday' is not a time"),
        (["runs", DATA / "quirks/unknown_model.otlp.json", "--where", "regoin=eu"], "No run has 'regoin'"),
        (["change", "x", "--expect", "cots"], "Did you mean 'cost'"),
    ],
)
def test_bad_input_exits_2_with_nothing_on_standard_output(whobroke, words, message):
    done = whobroke(*words, "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_doctor_gives_the_lines_for_the_framework_it_sees(whobroke, tmp_path):
    (tmp_path / "traces").write_text(
        line([span(1, 0, "ai.generateText", 0, 2, {"ai.operationId": "ai.generateText"}), chat(2, 1, 0, 1)])
    )
    (workflow,) = whobroke("doctor", "traces", "--json").json["workflows"]
    missing = {lack["kind"]: " ".join(lack["add"]) for lack in workflow["missing"]}
    assert set(missing) == {"agents", "payloads", "scores", "labels", "versions", "history"}
    assert "functionId" in missing["agents"]


def test_text_from_traces_stays_text(whobroke, files, tmp_path):
    for words in (
        ["check", *UNTIL, "--html", "r.html"],
        ["check", *UNTIL, "--json"],
        ["runs"],
        ["doctor"],
        ["baseline"],
        ["check"],
    ):
        done = whobroke(*words, files / "hostile")
        assert "<script>[red]" in done.stdout
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|^ *::", done.stdout + done.stderr, re.MULTILINE)
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, *dict(attributes)))
    parser.feed((tmp_path / "r.html").read_text())
    assert {"svg", "polyline"} <= {tag[0] for tag in tags}
    assert not {"script", "src", "href"} & {word for tag in tags for word in tag}
