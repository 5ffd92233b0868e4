import contextlib
import copy
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ingest.test_formats import binary, jaeger, langfuse, mlflow, phoenix, sdk_spans, tempo
from tests.spans import agent, chat, line, one_run, read, request, span
from whobroke.batch.histories import gather
from whobroke.ingest.dialects.tables import FIELDS, KINDS
from whobroke.ingest.files import Reading, read_runs
from whobroke.ingest.formats import documents
from whobroke.model.errors import InputError
from whobroke.model.settings import Settings
from whobroke.report.jsonout import to_json
from whobroke.report.runs_json import run_json

GOOD = line([agent(1, 0, "scout", 0, 9), chat(2, 1, 1, 2)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("", "traces:1: the file is empty", id="empty"),
        pytest.param('{"resourceSpans": []}', "it holds no spans", id="no spans"),
        pytest.param(GOOD + GOOD[:-40], "traces:2: the file is cut off", id="cut line"),
        pytest.param(json.dumps(json.loads(GOOD), indent=1)[:-9], "cut off", id="cut document"),
        pytest.param("[" + GOOD + ",", "cut off", id="cut array"),
        pytest.param(gzip.compress(GOOD.encode())[:-12], "gzip data is cut off", id="cut gzip"),
        pytest.param(binary(sdk_spans())[:-5], "byte 0: the file is cut off", id="cut protobuf"),
        pytest.param("a,b\n1,2\n", "traces:1: no traces found", id="CSV"),
        pytest.param('{"name": "x", "version": 1}', "keys name, version is in no known format", id="other JSON"),
        pytest.param(b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "no traces found", id="image"),
        pytest.param('{"a":' * 5000 + "1" + "}" * 5000 + "\n", "nested too deeply", id="deep"),
    ],
)
def test_an_unusable_file_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_document_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT", 200)
    with pytest.raises(InputError, match="larger than 256 MiB"):
        read(tmp_path, GOOD)


@pytest.mark.parametrize(
    "bad",
    [
        GOOD[:-40] + "\n",
        GOOD[:30] + "\n",
        "not json\n",
        '{"other": 1}\n',
        line([span(3, 1, "x", 1, 2) | {"spanId": ""}]),
        line([span(3, 1, "x", 1, 2) | {"startTimeUnixNano": "soon"}]),
        line([span(3, 1, "x", 1, 2) | {"attributes": 7}]),
    ],
)
def test_a_bad_line_or_span_costs_only_itself(tmp_path, bad):
    runs, reading = read(tmp_path, GOOD + bad + line([chat(4, 1, 3, 4)]))
    assert ([run.spans for run in runs], reading.skipped.count) == ([3], 1)
    assert "traces:2: " in reading.skipped.examples[0]


def test_a_foreign_file_in_a_folder_is_reported_and_passed_over(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "traces.json").write_text(GOOD)
    assert len(list(read_runs([tmp_path], Settings(), reading := Reading()))) == 1
    assert "notes.txt" in reading.skipped.examples[0]


@pytest.mark.parametrize(
    ("spans", "gap"),
    [
        ([agent(1, 2, "scout", 0, 9), chat(2, 1, 1, 2)], "spans are each other's parents"),
        ([agent(1, 1, "scout", 0, 9), chat(2, 1, 1, 2)], "spans are each other's parents"),
        ([agent(1, 0, "scout", 0, 9), chat(2, 1, -60, -59)], "clock skew"),
        ([agent(1, 7, "scout", 0, 9), chat(2, 1, 1, 2)], "the root span is missing"),
        ([agent(1, 0, "scout", 0, 9), chat(2, 7, 1, 2)], "a span's parent is missing"),
        ([agent(1, 0, "scout", 0, 9), chat(2, 1, 2, 1)], "a span ends before it starts"),
    ],
)
def test_an_impossible_tree_gives_a_run_with_the_gap_noted(tmp_path, spans, gap):
    run = one_run(tmp_path, spans)
    assert [run.agent_of(call) for call in run.calls] == ["scout"]
    assert run.end - run.start == 9 * 10**9
    assert [gap in each for each in run.gaps] == [True]


WORDS = st.sampled_from(
    ["role", "parts", "content", "type", "text", "messages", "kwargs", "args", "id", "tool_calls", "input", "usage"]
)
JSON = st.recursive(
    st.booleans() | st.integers(-5, 2**62) | st.floats() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)
KEYS = st.sampled_from([*(key for keys in FIELDS.values() for key in keys[:3]), "metadata", *KINDS])
ATTRIBUTES = st.dictionaries(KEYS, JSON | JSON.map(json.dumps), max_size=8)
KIND = st.sampled_from(["AGENT", "LLM", "TOOL", "CHAIN"]).map(lambda kind: {"openinference.span.kind": kind})


def survives(runs):
    """Every run can be printed as strict JSON, and measured."""
    for run in runs:
        assert json.loads(to_json(run_json(run, Settings())), parse_constant=pytest.fail)["id"] == run.id
    assert gather(((run, False) for run in runs), Settings()).runs == len(runs)


@given(
    st.lists(
        st.tuples(st.integers(0, 6), st.integers(0, 9), st.integers(0, 9), KIND, ATTRIBUTES), min_size=1, max_size=6
    )
)
def test_any_tree_with_any_attribute_values_is_one_run_with_every_span(tmp_path_factory, rows):
    spans = [
        span(n, parent, "x", start, end, more | kind) for n, (parent, start, end, kind, more) in enumerate(rows, 1)
    ]
    runs, _ = read(tmp_path_factory.getbasetemp(), line(spans))
    assert [run.spans for run in runs] == [len(rows)]
    survives(runs)


@given(st.sampled_from([langfuse(), mlflow(), phoenix(), jaeger(), tempo(), request([chat(1, 0, 0, 1)])]), st.data())
def test_an_export_with_any_one_value_replaced_is_read_or_refused(tmp_path_factory, export, data):
    holder = export = copy.deepcopy(export)
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 5))):
            break
        holder = holder[key]
    holder[key] = data.draw(JSON | st.none())
    with contextlib.suppress(InputError):
        survives(read(tmp_path_factory.getbasetemp(), export)[0])


@given(st.integers(1, 40), st.sampled_from([None, 1]), st.booleans())
def test_documents_are_the_same_wherever_the_chunks_end(tmp_path_factory, chunk, indent, as_array):
    parts = [json.dumps(request([agent(1, 0, "é {\n", n, n + 1, trace=f"{n:032x}")]), indent=indent) for n in (1, 2, 3)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "_CHUNK", chunk)
        runs, reading = read(tmp_path_factory.getbasetemp(), f"[{','.join(parts)}]" if as_array else "\n".join(parts))
    assert (len(runs), reading.skipped.count) == (3, 0)
