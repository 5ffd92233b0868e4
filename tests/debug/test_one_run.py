import gzip
import io
import json

import pytest

from tests.scripts import Does, Use, spans_of
from tests.spans import line, one_run
from whobroke.debug.one_run.beside import align
from whobroke.debug.one_run.explanation import Surroundings, explain_run
from whobroke.ingest.transcript import read_transcript
from whobroke.model.errors import InputError
from whobroke.model.path import path_of
from whobroke.model.settings import Settings

ASK = "Where is my order A-77412?"
LOOK = Use("get_order", {"id": "A-77412"}, {"state": "packed"})
BRIEF = {"order": "A-77412", "needs": ["a date"]}
CALL = {"id": "c1", "type": "function", "function": {"name": "get_order", "arguments": '{"id": "A-77421"}'}}
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": ASK},
    {"role": "assistant", "name": "clerk", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": '{"state": "lost"}'},
    {"role": "assistant", "name": "clerk", "content": "It is lost."},
    {"role": "user", "name": "writer", "content": [{"type": "text", "text": "Sorry, café \x1b[2J it is lost."}]},
]


def tracker(brief=BRIEF, *work, answer="It is packed."):
    return [Does("intake", says=brief), Does("clerk", *(work or [LOOK]), says=answer), Does("writer", says=answer)]


def explained(folder, turns, healthy=0):
    peers = [one_run(folder, spans_of(ASK, *tracker(), number=n + 2)) for n in range(healthy)]
    return explain_run(Surroundings(path_of(one_run(folder, spans_of(ASK, *turns))), peers=peers), Settings())


def transcript(data):
    return read_transcript(io.BytesIO(data if isinstance(data, bytes) else json.dumps(data).encode()), "chat")


def outline(path):
    return [(step.number, step.kind, step.agent, step.content) for step in path.steps]


@pytest.mark.parametrize(
    ("turns", "said", "blamed"),
    [
        (tracker(BRIEF | {"needs": []}), "`needs` is missing or empty in what intake hands on", ("intake", 1)),
        (tracker(BRIEF, LOOK._replace(name="guess")), "clerk calls guess", ("clerk", 2)),
        (tracker(BRIEF, LOOK._replace(result={})), "the result of get_order is empty", ("get_order", 2)),
        ([tracker()[0], Does("clerk", says="Soon."), tracker()[2]], "without having called get_order", ("clerk", 2)),
        (tracker(answer="It is packed. " * 40), "has a length of 560, against 13 to 13", ("clerk", 3)),
    ],
)
def test_the_first_departure_from_healthy_runs(tmp_path, turns, said, blamed):
    found = explained(tmp_path, turns, healthy=30)
    assert said in found.departure.text
    assert (found.causes[0].component, found.causes[0].step, found.causes[0].is_guess) == (*blamed, False)
    assert (found.departure.healthy.value, found.departure.healthy.n) == (0, 30)


def test_with_nothing_to_go_on_it_is_a_guess_and_says_so(tmp_path):
    for found in (
        explained(tmp_path, tracker(), healthy=30),
        explained(tmp_path, tracker({"order": "A-77412"}), healthy=4),
    ):
        assert (found.departure, found.shows_failure, found.causes[0].is_guess) == (None, False, True)
        assert found.causes[0].confidence <= 0.6


def test_an_outage_is_the_tools_and_not_that_of_the_agents_that_it_brings_down(tmp_path):
    down = "ReadTimeout: timed out"
    clerk = Does("clerk", LOOK._replace(error=down), given=ASK, error=down)
    top = explained(tmp_path, [Does("boss", clerk, error=down)]).causes[0]
    assert (top.component, top.kind, top.step, top.confidence > 0.7) == ("get_order", "tool", 2, True)


def test_an_error_that_was_retried_is_no_cause(tmp_path):
    causes = explained(tmp_path, tracker(BRIEF, LOOK._replace(error="timed out"), LOOK)).causes
    assert all(each.is_guess and each.kind == "agent" for each in causes)


def test_of_two_faults_the_earlier_is_blamed(tmp_path):
    turns = [
        Does("intake", says="It is A-77421."),
        Does("clerk", Use("get_order", {}, "Error: x"), says="It is on the way"),
    ]
    found = explained(tmp_path, turns)
    assert [each.kind for each in found.findings] == ["changed_value", "ignored_error"]
    assert [each.component for each in found.causes] == ["intake", "clerk"]


def test_a_guess_goes_to_whoever_brought_in_what_others_repeat():
    said = [
        ("user", "How tall is the old tower?"),
        ("lead", "Please find the height."),
        ("scout", "No page would load, so let's assume it is 87 metres, built in 1421."),
        ("lead", "Please check that."),
        ("checker", "Yes, 87 metres."),
        ("lead", "It is 87 metres tall."),
    ]
    rows = [{"role": "user" if name == "user" else "assistant", "name": name, "content": text} for name, text in said]
    top = explain_run(Surroundings(transcript(rows)), Settings()).causes[0]
    assert (top.component, top.step, top.is_guess) == ("scout", 2, True)
    assert "assume" in top.reasons[0]


def test_a_transcripts_steps_are_numbered_as_its_messages():
    assert outline(transcript(CHAT))[1:4] == [
        (1, "request", "user", ASK),
        (2, "tool", "clerk", {"state": "lost"}),
        (4, "message", "clerk", "It is lost."),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param({"model": "x", "messages": CHAT}, id="a request's body"),
        pytest.param("\r\n\r\n".join(map(json.dumps, CHAT)).encode(), id="lines"),
        pytest.param(json.dumps(CHAT, indent=2, ensure_ascii=False).encode("utf-16"), id="UTF-16"),
        pytest.param(gzip.compress(json.dumps(CHAT).encode("utf-8-sig")), id="gzip"),
        pytest.param(f"The chat:\n```json\n{json.dumps(CHAT)}\n```\n".encode(), id="pasted"),
        pytest.param([{k.title(): v.upper() if k == "role" else v for k, v in m.items()} for m in CHAT], id="case"),
    ],
)
def test_a_transcript_as_people_save_it(saved):
    assert outline(transcript(saved)) == outline(transcript(CHAT))


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        ([*CHAT[:2], {"content": "x"}], "message 2 has no role"),
        ((json.dumps({"messages": CHAT}) + "\n").encode() * 2, "a second conversation"),
        (json.dumps(CHAT).encode()[:-20], "cut off"),
        (b'{"role": "user", "content": "a"}\n{"role": "user" "b"}\n{"role": "user", "content": "c"}\n', "broken JSON"),
    ],
)
def test_a_transcript_that_cannot_be_numbered_is_refused(saved, said):
    with pytest.raises(InputError, match=said):
        transcript(saved)


def test_two_long_runs_are_aligned_past_a_step_that_one_lacks(tmp_path):
    calls = [Use(f"tool{n}", {}, "x") for n in range(500)]
    one, two = (path_of(one_run(tmp_path, spans_of(ASK, Does("a", *c)))) for c in (calls, calls[:190] + calls[205:]))
    assert [each.step for each in align(one, two) if each.difference] == list(range(191, 206))


def test_the_command_on_a_transcript(whobroke, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(CHAT))
    top = whobroke("explain", "-", "--json", stdin=json.dumps(CHAT).encode()).json["causes"][0]
    assert (top["component"], top["step"], top["reasons"][0][:13]) == ("clerk", 2, "changed_value")
    done = whobroke("explain", "chat.json", "--require-evidence")
    assert (done.returncode, "LIKELY  The agent clerk, at step 2" in done.stdout, "\x1b" in done.stdout) == (
        0,
        True,
        False,
    )


@pytest.mark.parametrize("source", [["t"], []], ids=["file", "store"])
def test_the_cause_may_lie_in_an_earlier_turn(whobroke, tmp_path, source):
    thread = {"gen_ai.conversation.id": "c"}
    runs = [spans_of(ASK, *tracker(), number=n, at=60 * n) for n in range(3, 9)]
    runs.append(spans_of(ASK, *tracker({"order": "A-77421", "needs": ["x"]}), number=1, at=900, attributes=thread))
    runs.append(spans_of("And when?", *tracker(), number=2, at=990, attributes=thread))
    (tmp_path / "t").write_text("".join(map(line, runs)))
    whobroke("import", "t")
    found = whobroke("explain", *source, "2ccccc", "--beside", "3c", "--json").json
    assert (found["causes"][0]["component"], found["causes"][0]["run"][:3]) == ("intake", "1cc")
    assert (found["healthy_runs"], [each["difference"] for each in found["beside"]]) == (6, [None] * 5)
    assert "These did not go well: 1ccc" in whobroke("explain", *source).stderr


def test_agents_that_take_turns_in_another_order_are_no_difference(tmp_path):
    workers = [Does(name, Use(f"ask_{name}", {"q": 1}, "yes"), says="done", given="go") for name in "abc"]
    one, other = (
        path_of(one_run(tmp_path, spans_of("hi", Does("boss", *order, says="ok"))))
        for order in (workers, workers[::-1])
    )
    assert [pair.difference for pair in align(one, other)] == [None] * len(one.steps)
