import asyncio
import signal
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime
from itertools import count

import pytest
from msgspec.structs import replace

from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import START, play
from tests.servers import eventually, everything_in
from tests.sources.stand_ins import PROJECT, PUBLIC, SECRET, TENANT, Langfuse, Langsmith, spans_in, stamp
from tests.spans import T0
from tests.worlds import system
from whobroke.ingest.formats.source import Source
from whobroke.live.pulling import _plan
from whobroke.model.clock import DAY, HOUR, MINUTE, SECOND
from whobroke.model.pulling import SourceState, Window
from whobroke.sources import langfuse, langsmith, phoenix
from whobroke.sources.client import Waiting

BOTH = pytest.mark.parametrize("kind", [Langfuse, Langsmith])


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Five simulated days that ended yesterday. `finder` breaks after three."""
    path = tmp_path_factory.mktemp("pulled") / "history.jsonl.gz"
    write_history(path, play(system(Fault("drops", "finder", 3, 0.9), days=5, runs_per_day=40)))
    spans, shift = spans_in(path), (time.time_ns() - START) // DAY * DAY - 6 * DAY
    for span in spans:
        span.start, span.end = span.start + shift, span.end + shift
        span.events = [replace(event, time=event.time + shift) for event in span.events]
    return path, spans


def runs(whobroke, *words):
    return whobroke("runs", "--json", *words).json["runs"]


def test_the_langfuse_sdk_accepts_the_stand_in(start, history):
    from langfuse.api import LangfuseAPI

    tool = start(Langfuse, history[1])
    api = LangfuseAPI(base_url=tool.url, username=PUBLIC, password=SECRET)
    first = api.observations.get_many(fields="basic,io,metadata,model,usage,trace_context", limit=5)
    second = api.observations.get_many(cursor=first.meta.cursor, limit=5)
    assert len({(each.trace_id, each.id) for each in (*first.data, *second.data)}) == 10
    assert {each.subject.kind for each in api.scores.get_many(fields="subject").data} == {"trace", "observation"}
    assert api.projects.get().data[0].name == "shop"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_langsmith_sdk_accepts_the_stand_in(start, history):
    from langsmith import Client
    from langsmith.types import Run

    spans = [span for span in history[1] if span.trace_id in {each.trace_id for each in history[1][:100]}]
    old, new = start(Langsmith, spans, old=True), start(Langsmith, spans)
    client = Client(f"{old.url}/api/v1", api_key=SECRET, auto_batch_tracing=False)
    assert len(list(client.list_runs(project_name="shop"))) == len(spans)
    assert len(list(client.list_feedback(session=PROJECT))) == len(old.scores) > 0

    async def query():
        runs = Client(f"{new.url}/api/v1", api_key=SECRET, auto_batch_tracing=False).runs
        selects = [name.upper() for name in langsmith._FIELDS]
        asked = runs.query(project_ids=[PROJECT], min_start_time=datetime(2001, 1, 1, tzinfo=UTC), selects=selects)
        return (
            [Run.model_validate(run.to_dict()) async for run in asked] if hasattr(asked, "__aiter__") else list(asked)
        )

    assert len({run.id for run in asyncio.run(query())}) == len(spans)


@pytest.mark.parametrize(("kind", "old"), [(Langfuse, False), (Langfuse, True), (Langsmith, False)])
def test_a_pulled_history_gives_the_files_incident_despite_trouble(whobroke, start, history, tmp_path, kind, old):
    tool, turn = start(kind, history[1], old=old, page=150), count()
    tool.trouble = lambda _: {3: (429, {"retry-after": "0.1"}), 6: "cut", 9: (503, {"retry-after": "0.1"})}.get(
        next(turn)
    )
    done = whobroke("pull", tool.name, "--since", "14d", "--json", env=tool.env)
    assert (done.returncode, done.json["spans"], done.json["skipped"]["count"]) == (0, len(history[1]), 0)

    def summary(report):
        return report["runs"], [
            (each["causes"][0]["component"], each["detected_at"][11:]) for each in report["incidents"]
        ]

    report = whobroke("check", "--json", "--html", "report.html").json
    assert summary(report) == summary(whobroke("check", history[0], "--json").json)
    assert summary(report)[1][0][0] == "finder"
    (incident,) = report["incidents"]
    example = incident["examples"]["after"][0]
    there = (
        f"project/p1/traces/{example}"
        if kind is Langfuse
        else f"o/{TENANT}/projects/p/{PROJECT}/r/{uuid.UUID(example)}"
    )
    assert incident["example_links"][example] == f"{tool.url}/{there}"
    assert f'href="{tool.url}/{there}"' in (tmp_path / "report.html").read_text()
    assert f" {tool.url}/{there}\n" in whobroke("check").stdout
    assert SECRET.encode() not in everything_in(tmp_path / ".whobroke/store.db")


def test_an_older_langsmith_is_paged_at_its_rate_limit(whobroke, start, recent):
    tool, times = start(Langsmith, recent(1, 2), old=True, page=4), []
    tool.trouble = lambda path: times.append(time.monotonic()) if path == "/api/v1/runs/query" else None
    assert whobroke("pull", "langsmith", "--since", "1h", "--json", env=tool.env).json["spans"] == 10
    assert times[-1] - times[0] > 0.5 * (len(times) - 1) >= 1


@BOTH
def test_a_killed_pull_goes_on_where_it_stopped(whobroke, start, history, tmp_path, kind, monkeypatch):
    tool, pages = start(kind, history[1], page=150), count()

    def kill(path):
        if ("observations" in path or "runs" in path) and next(pages) == 17:
            process.send_signal(signal.SIGKILL)
            return "cut"
        return None

    tool.trouble = kill
    for name, value in tool.env.items():
        monkeypatch.setenv(name, value)
    process = subprocess.Popen([sys.executable, "-m", "whobroke", "pull", tool.name, "--since", "14d"], cwd=tmp_path)
    assert process.wait() == -signal.SIGKILL
    held = whobroke("store", "info", "--json").json["spans"]
    done = whobroke("pull", tool.name, "--since", "14d", "--json").json
    assert 0 < held < len(history[1]) == held + done["spans"]
    assert done["already_there"] == 0


@pytest.mark.parametrize(("kind", "old"), [(Langfuse, False), (Langfuse, True), (Langsmith, False)])
def test_late_and_edited_scores_and_updated_spans_are_picked_up(whobroke, start, recent, kind, old):
    tool = start(kind, recent(1, at=time.time() - T0 - 3 * 3600), old=old)
    end, error = ("endTime", "level") if kind is Langfuse else ("end_time", "error")
    root, trace = tool.spans[-1], tool.spans[-1].get("traceId") or tool.spans[-1]["trace_id"]
    ended, root[end] = root[end], None
    edited = tool.score(trace, None, "s1", "useful", 1, stamp(time.time_ns() - 2 * HOUR))
    whobroke("pull", tool.name, env=tool.env)
    assert [(run["status"], run["gaps"]) for run in runs(whobroke)] == [("ok", ["a span never ended"])]

    root[end], root[error] = ended, "ERROR"
    edited |= {"value": 0, "score": 0, "updatedAt": stamp(time.time_ns()), "modified_at": stamp(time.time_ns())}
    tool.score(trace, None, "s2", "polite", 1, stamp(time.time_ns() - SECOND))
    whobroke("pull", tool.name, env=tool.env)
    (run,) = runs(whobroke)
    assert (run["status"], run["gaps"], run["spans"]) == ("error", [], 5)
    assert {(each["name"], each["value"]) for each in run["scores"]} == {("useful", 0), ("polite", 1)}
    assert run["labels"] == ({"tier": "gold"} if kind is Langfuse else {})


@pytest.mark.parametrize(("kind", "pull_first"), [(Langfuse, True), (Langfuse, False), (Langsmith, True)])
def test_a_run_that_also_comes_over_otlp_counts_once(whobroke, start, recent, kind, pull_first):
    spans, tool = recent(1), start(kind)
    if kind is Langsmith:
        tool.add(spans, lambda _, span: str(uuid.UUID(span.zfill(32))), lambda span: {"OTEL_TRACE_ID": span.trace_id})
    else:
        tool.add(spans)
    tool.score(tool.spans[0].get("traceId") or tool.spans[0]["trace_id"], None, "s", "useful", 1, stamp(spans[-1].end))
    for words in [("pull", tool.name), ("import", "sent.json")][:: 1 if pull_first else -1]:
        whobroke(*words, env=tool.env)
    (run,) = runs(whobroke)
    assert run == runs(whobroke, "sent.json")[0] | {
        "scores": [{"name": "useful", "value": 1, "label": None, "agent": None}]
    }


@BOTH
@pytest.mark.parametrize("old", [False, True])
def test_a_conversations_score_goes_to_its_last_turn_until_then_or_is_counted(whobroke, start, recent, kind, old):
    now, tool = time.time_ns(), start(kind, old=old, page=40 if old else 2)
    for turn, minutes_ago in [(1, 9), (2, 7), (3, 3)]:
        tool.add(recent(turn, at=time.time() - T0 - 60 * minutes_ago, seconds=turn, root={"session.id": 'chat/"7"'}))
    key = "sessionId" if kind is Langfuse else "feedback_thread_id"
    tool.score(None, None, "s1", "resolved", 1, stamp(now - 5 * MINUTE))[key] = 'chat/"7"'
    tool.score(None, None, "s2", "resolved", 0, stamp(now - 5 * MINUTE))[key] = "another chat"
    skipped = whobroke("pull", tool.name, "--since", "10m", "--json", env=tool.env).json["skipped"]
    scores = [
        [(each["name"], each["value"], each["agent"]) for each in run["scores"]]
        for run in sorted(runs(whobroke), key=lambda run: run["start"])
    ]
    assert scores == [[], [("resolved", 1, None)], []]
    assert (skipped["count"], "'another chat' cannot be given to a run" in skipped["examples"][0]) == (1, True)


def test_feedback_on_a_whole_project_is_counted_as_skipped(whobroke, start, recent):
    tool = start(Langsmith, recent(1))
    tool.score(None, None, "s", "precision", 1, stamp(time.time_ns() - MINUTE))
    assert whobroke("pull", "langsmith", "--since", "1h", "--json", env=tool.env).json["skipped"]["count"] == 1


def test_a_metadata_value_of_any_length_is_kept(start, recent):
    notes = {f"app.note_{length}": "x" * length for length in (199, 200, 201)}
    tool = langfuse.Langfuse(start(Langfuse, recent(1, root=notes)).env, None, Waiting())
    page = tool.spans(Window("spans", time.time_ns() - HOUR, time.time_ns() + HOUR), Source("test"))
    (root,) = [span for span in page.items if span.name == "job"]
    assert notes.items() <= root.attributes.items()


def test_a_run_that_began_just_before_the_time_asked_for_comes_whole(whobroke, start, recent):
    spans = recent(1, at=time.time() - T0 - 1800, seconds=1000)
    tool = start(Langfuse, [*spans, *recent(2, at=time.time() - T0 - 3000)])
    whobroke("pull", "langfuse", "--since", stamp(spans[-1].start + SECOND // 4), "--service", "ignored", env=tool.env)
    assert [(run["spans"], run["gaps"]) for run in runs(whobroke)] == [(5, [])]


@BOTH
def test_each_refusal_has_its_own_message_without_the_key(whobroke, start, recent, kind):
    tool = start(kind)
    secret = next(name for name, value in tool.env.items() if value == SECRET)

    def said(*words, **changed):
        done = whobroke("pull", tool.name, *words, env=tool.env | changed)
        assert (done.returncode, SECRET in done.stderr + done.stdout) == (2, False)
        return done.stderr

    assert f"{secret}: is not set" in said(**{secret: ""})
    assert "wrong" in said(**{secret: "another"})
    assert "'shop'" in (text := said("--project", "sohp")) or "There are: shop" in text
    assert "the project is empty" in said()
    tool.trouble = lambda path: (403, {}) if "observations" in path or "runs" in path else None
    assert "no permission" in said()
    tool.trouble = lambda _: (302, {"location": f"{tool.url}/elsewhere"})
    assert "redirects" in said()
    assert "/elsewhere" not in dict(tool.asked)


def test_pages_shrink_until_the_server_takes_them_and_secrets_are_redacted(whobroke, start, recent, tmp_path):
    tool = start(Langfuse, recent(1, gave={"password": "hunter2-hunter2", "note": "x" * 500}))
    tool.trouble = lambda _: (422, {}) if int(tool.asked[-1][1].get("limit", 0)) > 200 else None
    assert whobroke("pull", "langfuse", "--json", env=tool.env).json["spans"] == 5
    assert runs(whobroke)[0]["handoffs"][0]["payload"] == {"password": "[redacted]", "note": "x" * 500}
    assert b"hunter2" not in everything_in(tmp_path / ".whobroke/store.db")


def test_the_service_follows_a_source_and_reports_one_that_refuses(serve, start, recent, hook):
    tool = start(Langfuse, recent(1))
    settings = '[sources.shop]\ntool = "langfuse"\nevery = 1\n[rules.slow]\nmetric = "latency"\nabove = 5\nmin_runs = 1'
    service = serve(settings=settings, env=tool.env | {"WHOBROKE_WEBHOOK_URL": hook.url})
    eventually(lambda: service.get("stats")["runs"] == 1)
    tool.add(recent(2, seconds=9))
    link = f"{tool.url}/project/p1/traces/{2:032x}"
    assert eventually(hook.taken)[0]["run_links"] == {f"{2:032x}": link}
    for page in (f"/runs/{2:032x}", f"/incidents/{hook.taken()[0]['incident']}"):
        assert f'href="{link}"' in service.http.get(page).text

    tool.trouble = lambda _: (401, {})
    behind = eventually(lambda: [each for each in hook.taken() if each["kind"] == "source_behind"])
    assert (behind[0]["page"], "the keys are wrong" in behind[0]["evidence"][1]) == (True, True)
    tool.trouble = lambda _: None
    eventually(
        lambda: [each for each in hook.taken() if (each["kind"], each["event"]) == ("source_behind", "resolved")]
    )
    assert SECRET not in service.log


def test_follow_keeps_going_until_it_is_stopped(whobroke, start, recent, tmp_path, monkeypatch):
    tool = start(Langsmith, recent(1))
    for name, value in tool.env.items():
        monkeypatch.setenv(name, value)
    words = [sys.executable, "-m", "whobroke", "pull", "langsmith", "--follow", "--every", "1"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Added 5 spans" in process.stdout.readline()
            tool.add(recent(2))
            assert "5 spans and 0 other records from 'shop'" in process.stderr.readline()
        finally:
            process.terminate()
            process.communicate()
    assert (process.returncode, len(runs(whobroke))) == (0, 2)


@pytest.mark.parametrize(
    ("standing", "behind"),
    [
        (SourceState("", trying_since=DAY - 16 * MINUTE, tried=DAY), True),
        (SourceState("", trying_since=DAY - 14 * MINUTE, tried=DAY), False),
        (SourceState("", trying_since=DAY, tried=DAY, refused=True), True),
        pytest.param(SourceState("", trying_since=1, tried=DAY - 2 * HOUR), False, id="its follower has gone"),
    ],
)
def test_when_a_source_is_behind(standing, behind):
    assert standing.is_behind(DAY) is behind


def test_following_a_busy_project_misses_nothing_late_and_reads_each_span_a_few_times():
    class Busy:
        def counts(self, low):
            return 0, (now - low) * 20_000 // DAY

    standing, windows = SourceState(""), []
    for now in range(100 * DAY, 104 * DAY, MINUTE):
        windows += [(now, each) for each in _plan(standing, Busy(), None, now, False) if each.part == "spans"]
    for began in range(101 * DAY, 102 * DAY, 37 * MINUTE):
        reads = [at for at, each in windows if each.low <= began < each.high]
        assert reads[-1] >= began + DAY
        assert len(reads) < 25


@pytest.mark.parametrize(
    ("environment", "address"),
    [
        ({}, "http://127.0.0.1:6006"),
        ({"PHOENIX_COLLECTOR_ENDPOINT": "https://me:pw@px.example/s/team/v1/traces"}, "https://px.example/s/team"),
        ({"PHOENIX_HOST": "0.0.0.0", "PHOENIX_PORT": "7007"}, "http://127.0.0.1:7007"),
    ],
)
def test_phoenix_is_found_as_its_sdk_finds_it(environment, address):
    assert phoenix.Phoenix(environment, None, Waiting()).client.address == address


def test_a_file_links_back_by_the_setting(whobroke, history, tmp_path):
    (tmp_path / "whobroke.toml").write_text('trace_url = "https://viewer.example/t/{trace_id}"')
    links = whobroke("check", history[0], "--json").json["incidents"][0]["example_links"]
    assert len(links) > 1
    assert all(link == f"https://viewer.example/t/{run}" for run, link in links.items())
    (tmp_path / "whobroke.toml").write_text('trace_url = "javascript:alert(1)//{trace_id}"')
    assert whobroke("check", history[0]).returncode == 2
