"""Bulk exports, in the layouts that the tools document."""

import csv
import gzip
import io
import json
import re
from datetime import datetime
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from tests.sources.stand_ins import Langfuse, Langsmith, stamp
from whobroke.ingest.files import Reading, read_runs
from whobroke.model.errors import InputError
from whobroke.model.settings import Settings


def seen(*paths):
    reading = Reading()
    runs = list(read_runs(paths, Settings(), reading))
    assert reading.skipped.examples == []
    return [
        (
            run.agents,
            run.labels,
            [(call.name, call.error, call.usage and call.usage.input) for call in run.calls],
            [each.payload for each in run.handoffs],
            [(score.name, score.value) for score in run.scores],
        )
        for run in runs
    ]


def exported(row, **more):
    names = {key: re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", key) for key in row} | {
        "model": "provided_model_name"
    }
    times = re.compile(r"(\d{4}-\d\d-\d\d)T([\d:.]+)Z")
    return {
        names[key]: times.sub(r"\1 \2", value) if isinstance(value, str) else value for key, value in row.items()
    } | more


def as_csv(rows, separator=",", heading=str, before="", encoding="utf-8"):
    writer = csv.writer(text := io.StringIO(), delimiter=separator)
    writer.writerow(map(heading, rows[0]))
    writer.writerows(
        [json.dumps(cell) if isinstance(cell, dict | list) else cell for cell in row.values()] for row in rows
    )
    return (before + text.getvalue()).encode(encoding)


FORMS = {
    "jsonl": lambda rows: "\n".join(map(json.dumps, rows)).encode(),
    "json": lambda rows: json.dumps(rows).encode(),
    "csv": as_csv,
    "csv.gz": lambda rows: gzip.compress(as_csv(rows)),
    "excel.csv": lambda rows: as_csv(
        rows, ";", lambda name: name.replace("_", " ").title(), "Export\r\n\r\n", "utf-8-sig"
    ),
    "tsv": lambda rows: as_csv(rows, "\t", str.upper, encoding="utf-16"),
}


@pytest.fixture
def spans(recent):
    return recent(1, 2, error="Timeout", gave={"note": 'two\nlines, "quoted"; é'})


@pytest.fixture
def wanted(spans, tmp_path):
    return lambda labels: [(run[0], labels, *run[2:4], [("useful", 0.5)]) for run in seen(tmp_path / "sent.json")]


def langfuse_export(tool, folder, form, legacy):
    for root in tool.traces():
        tool.score(root["id"], None, f"s{root['id']}", "useful", 0.5, root["timestamp"])
    tool.score(None, None, "of a session", "useful", 0, root["timestamp"])
    tables = {"scores": [exported(row) for row in tool.scores]}
    if legacy:
        tables["observations"] = [exported(row) for row in tool.spans]
        kept = ("id", "projectId", "timestamp", "tags")
        tables["traces"] = [exported({key: row[key] for key in kept}, name=None) for row in tool.traces()]
    else:
        rows = [{key: "" if value is None else value for key, value in row.items()} for row in tool.spans]
        tables["observations_v2"] = [exported(row, tags=["tier:gold"], session_id="", total_cost=0) for row in rows]
    for name, rows in tables.items():
        (folder / name).mkdir(parents=True)
        (folder / name / f"2030-01-01T00-00-00.{form}").write_bytes(FORMS[form](rows))


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_langfuse_exports_give_the_runs_that_were_sent(start, spans, wanted, tmp_path, form, legacy):
    langfuse_export(start(Langfuse, spans), tmp_path / "export", form, legacy)
    assert seen(tmp_path / "export") == wanted({"tier": "gold"})


def test_import_tells_an_export_from_a_sheet_of_scores(start, spans, whobroke, tmp_path):
    langfuse_export(start(Langfuse, spans), tmp_path / "export", "csv", legacy=True)
    (tmp_path / "mine.csv").write_text(f"trace_id,name,value\n{1:032x},kind,1\n")
    done = whobroke("import", *sorted(tmp_path.glob("export/*/*.csv")), "mine.csv", "--json").json
    assert (done["spans"], done["records"], done["skipped"]["count"]) == (10, 5, 0)


def test_a_csv_export_that_is_cut_off_says_where(start, spans, tmp_path):
    data = as_csv([exported(row) for row in start(Langfuse, spans).spans])
    (path := tmp_path / "cut.csv").write_bytes(data[: data.rindex(b"SPAN")])
    list(read_runs([path], Settings(), reading := Reading()))
    assert re.search(r"cut.csv:11: a row has \d cells", reading.skipped.examples[0])


def test_times_as_a_spreadsheet_saves_them_are_read_unless_they_are_ambiguous(start, spans, tmp_path):
    data, path = as_csv([exported(row) for row in start(Langfuse, spans).spans]), tmp_path / "saved.csv"

    def starts(date):
        path.write_bytes(re.sub(rb"\d{4}-\d\d-\d\d(?=[ T])", date, data))
        return [run.start for run in read_runs([path], Settings(), Reading())]

    assert starts(b"27/03/2030") == starts(b"27 Mar 2030") == starts(b"2030/03/27") == starts(b"2030-03-27")
    with pytest.raises(InputError, match=r"saved.csv:2: .* may have the day or the month first"):
        starts(b"02/03/2030")


def test_langsmith_parquet_gives_the_runs_that_were_sent(start, spans, wanted, tmp_path):
    rows = start(Langsmith, spans).spans
    for row in rows:
        row["feedback_stats"] = None if row["parent_run_ids"] else {"useful": {"n": 2, "avg": 0.5}}
        row |= {key: row[key] and json.dumps(row[key]) for key in ("inputs", "outputs", "extra", "feedback_stats")}
        row |= {key: datetime.fromisoformat(row[key][:-1]) for key in ("start_time", "end_time")}
        row |= {"inputs": row["inputs"] or None, "total_cost": Decimal("0.25")}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path := tmp_path / "part.parquet")
    assert [run[:3] + run[4:] for run in seen(path)] == [run[:3] + run[4:] for run in wanted({})]
    assert seen(path)[0][3] == wanted({})[0][3]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cut off or damaged"):
        seen(path)


def test_phoenix_parquet_gives_the_runs_that_were_sent(spans, wanted, tmp_path):
    def nested(attributes):
        found = {}
        for key, value in ((key, value) for key, value in attributes.items() if key.startswith("gen_ai.")):
            *path, last = key.split(".")[1:]
            inner = found
            for part in path:
                inner = inner.setdefault(part, {})
            inner[last] = value
        return found or None

    rows = [
        {"context.trace_id": span.trace_id, "context.span_id": span.span_id, "parent_id": span.parent_id or None}
        | {"name": span.name, "span_kind": "UNKNOWN", "attributes.gen_ai": nested(span.attributes)}
        | {f"attributes.{key}": span.attributes.get(key) for key in ("input.value", "output.value")}
        | {"status_code": "ERROR" if span.error else "UNSET", "status_message": span.error or ""}
        | {
            "events": [{"name": "seen", "timestamp": stamp(span.end)}],
            "eval.useful.score": None if span.parent_id else 0.5,
        }
        for span in spans
    ]
    table = pyarrow.Table.from_pylist(rows)
    for side in ("start", "end"):
        times = pyarrow.array([getattr(span, side) + 1 for span in spans], pyarrow.timestamp("ns", "UTC"))
        table = table.append_column(f"{side}_time", times)
    pyarrow.parquet.write_table(table, path := tmp_path / "spans.parquet")
    assert seen(path) == wanted({})
