"""Cases, results and labels as people save them."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whobroke.evals.calibration import calibrate
from whobroke.evals.cases import read_cases
from whobroke.evals.tables import load_results
from whobroke.model.errors import InputError


def saved(text, name="file.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "case,trial,passed\ncafé,0,1\ncafé,1,0\n7,0,\n",
        "Results, March\r\n\r\nCase;Trial;Passed;Notes\r\ncafé;1;WAHR;a, b\r\n;;;\r\ncafé;2;FALSCH;\r\n7;1;#N/A;\r\n",
        "```csv\ncase,passed\ncafé,1\ncafé,0\n7,\n```\n",
        'sep=,\n"Passed","Task ID"\n"1,0", café\nfail,café\n,7.0\n',
        "\tcase\tpassed\rx\tcafé\t100%\r\tcase\tpassed\r\tcafé\tNo\r\t7\r",
        "case,trial,passed,,\ncafé,0,TRUE,,\ncafé,1,false,,\n7,0,skipped,,\nTotal,,1,,\nExported by hand,,,,\n",
    ],
)
def test_results(text, encoding):
    assert load_results(saved(text, encoding=encoding)).outcomes() == [("café", True), ("café", False), ("7", None)]


def test_one_case_spelt_in_two_ways():
    results = load_results(saved("case,passed\ncaf\u00e9,1\ncafe\u0301,0\nCAF\u00c9,1\n"))
    assert list(results.header.cases) == ["café", "CAFÉ"]
    assert "differ only in case" in results.ending.warnings[0]


def test_cases_in_a_code_fence():
    path = saved('```json\n{"input": "a"}\n{"input": "b"}\n```\n', "cases.jsonl")
    assert [case.input for case in read_cases(path, Path(), "")] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("case,trial,passed\n", "no results under the header"),
        ("case,trial\n1,1\n", "csv:1: there is no column 'passed'"),
        ("case,passed,passed\n1,1,0\n", "two columns"),
        ("case,passed\n1,1\n2,0.7\n", "csv:3: '0.7' is neither"),
        ("case,passed\n1,1,0\n", "csv:2: has more cells"),
        ("case,trial,passed\n1,1,1\n,2,0\n", "csv:3: this row names no case"),
        ("case,trial,passed\n1,1,1\n1,1,0\n", "csv:3: trial 1 of the case '1' is also at"),
        ('case,passed,note\n1,1,"so\n2,0,\n', "csv:2: a quote"),
        ("PK\x03\x04\x00\x00\x01", "not a text file"),
    ],
)
def test_results_that_are_wrong_or_ambiguous(text, message):
    with pytest.raises(InputError, match=message):
        load_results(saved(text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.jsonl", '\n{"id": 1, "input": {"city": "Rome"}, "expected": "a, b", "route": ["x", "y"], "tier": "pro"}\n'),
        (
            "c.json",
            '[\n {"ID": "1", "Input": {"city": "Rome"}, "Expected Output": "a, b", "route": "x > y",\n'
            '"labels": {"tier": "pro"}}]',
        ),
        ("c.csv", 'id,input,expected,route,tier\n1,"{""city"": ""Rome""}","a, b",x -> y,pro\n'),
        ("c.CSV", "My cases\nCase;Input.city;Answer;Route;Tier\n1;Rome;a, b;x, y;pro\n;;;;\n"),
    ],
)
def test_cases(name, text):
    (case,) = read_cases(saved(text, name), Path(), "")
    assert (case.id, case.input, case.expected) == ("1", {"city": "Rome"}, "a, b")
    assert (case.route, case.labels) == (["x", "y"], {"tier": "pro"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"input": 1}\n\n{"input": }', "c.jsonl:3: is not JSON"),
        ('{"text": 1}', "c.jsonl:1: there is no input, only 'text'"),
        ('{"id": 1, "input": 1}\n{"id": "1", "input": 2}', "c.jsonl:2: a second case"),
        ('{"input": 1, "labels": []}', "'labels' must be an object"),
        ('{"whobroke_cases": 2, "input": 1}', "Upgrade"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_cases_that_are_wrong(text, message):
    with pytest.raises(InputError, match=message):
        read_cases(saved(text, "c.jsonl"), Path(), "")


WORDS = st.text(st.characters(categories=["L", "N", "P", "Zs"], include_characters="\n\t|", exclude_characters="{["))


@given(st.lists(WORDS.map(str.strip).filter(bool), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_comes_back_from_a_sheet(tmp_path_factory, texts, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("id", "input"), *enumerate(texts)])
    path = saved(file.getvalue(), tmp_path_factory.getbasetemp() / "any.csv")
    assert [case.input for case in read_cases(path, Path(), "")] == texts


def test_a_case_keeps_its_id_when_others_are_added():
    few, more = ([{"input": "x" * 50 + str(n)} for n in each] for each in ([1], [0, 1]))
    assert read_cases(few, Path(), "")[0].id == read_cases(more, Path(), "")[1].id


def test_kappa_by_hand():
    rows = [("pass", "1")] * 20 + [("pass", "0")] * 5 + [("fail", "yes")] * 10 + [("fail", "no")] * 15
    text = "case,judge,human\n" + "".join(f"{n},{a},{b}\n" for n, (a, b) in enumerate([*rows, ("", "1"), ("1", "")]))
    found = calibrate(saved(text))
    assert (found.accuracy, found.kappa) == pytest.approx((0.7, 0.4))
    assert (found.confusion, found.unscored, found.unlabelled) == ([[20, 5], [10, 15]], 1, 1)


def test_labels_of_the_users_own_and_labels_that_are_all_alike():
    assert calibrate(saved("judge,human\nA,a\nB,b\nTie,tie\n")).kappa == 1
    assert calibrate(saved("judge,human\n1,1\n1,1\n")).kappa is None
    with pytest.raises(InputError, match="csv:3: '2' is neither"):
        calibrate(saved("judge,human\n1,1\n0,2\n"))


def table(name, passes):
    rows = [f"{case},{trial},{value}\n" for case, cell in enumerate(passes) for trial, value in enumerate(cell)]
    return saved("case,trial,passed\n" + "".join(rows).replace("?", ""), name)


def test_report(whobroke):
    path = table("r.csv", ["111", "110", "100", "000"])
    report = whobroke("eval", "report", path, "--json").json
    assert report["pass_hat_k"] == pytest.approx({"1": 0.5, "2": 1 / 3, "3": 0.25})
    assert report["stderr"] == pytest.approx((5 / 27 / 4) ** 0.5)
    assert [whobroke("eval", "report", path, *words).returncode for words in (["--min", "50%"], ["--min", "80"])] == [
        0,
        2,
    ]
    assert whobroke("eval", "report", path, "--min", "0.5", "--require-evidence").returncode == 1
    survivor = whobroke("eval", "report", table("s.csv", "1???"), "--min", "0.5")
    assert (survivor.returncode, "only 1 of 4 cases scored" in survivor.stdout) == (1, True)


@pytest.mark.parametrize(
    ("before", "after", "words", "verdict", "status"),
    [
        ("1" * 40, "0" * 6 + "1" * 34, [], "worse", 1),
        ("0" * 6 + "1" * 34, "1" * 40, [], "better", 0),
        ("1" * 40, "0" * 2 + "1" * 38, [], "inconclusive", 0),
        ("1" * 40, "1" * 40, ["--require-evidence"], "inconclusive", 1),
        ("1" * 40, "1" * 40, ["--margin", "0.1"], "same", 0),
        ("1" * 1000, "0" * 10 + "1" * 990, ["--margin", "5%"], "same", 0),
        ("0" * 10 + "1" * 30, "1" * 10 + "?" * 30, [], "inconclusive", 1),
        ("1" * 4, "?" * 4, [], "inconclusive", 1),
    ],
    ids=range(8),
)
def test_compare(whobroke, before, after, words, verdict, status):
    done = whobroke(
        "eval", "compare", table("a.csv", before), table("b.csv", after), *words, "--json", "--junit", "j.xml"
    )
    assert (done.json["verdict"], done.returncode) == (verdict, status)
    assert ("<failure" in Path("j.xml").read_text()) == bool(status)
    assert bool(done.json["runs_needed"]) == (verdict == "inconclusive" and "?" not in after)


def test_different_cases_are_compared_only_when_asked(whobroke):
    from whobroke.evals import Case, Suite, run

    for name, cases in (("a", {"x": 1, "y": 2, "z": 3}), ("b", {"x": 1, "y": 9})):
        run(Suite("s", target=str, cases=[Case(n, n, id=id) for id, n in cases.items()]), out=f"{name}.jsonl")
    refused = whobroke("eval", "compare", "a.jsonl", "b.jsonl")
    assert (refused.returncode, "1 only before (z); 1 edited (y)" in refused.stderr) == (2, True)
    assert "On 1 case, no drop is sure to show" in whobroke("eval", "compare", "a.jsonl", "b.jsonl", "--shared").stdout


def test_plan(whobroke):
    plan = json.loads(whobroke("eval", "plan", "--rate", "0.8", "--usd-per-run", "0.5", "--cases", 40, "--json").stdout)
    assert (plan["runs"], plan["cost_usd"]) == (2 * plan["cases"], plan["cases"])
    assert 290 < plan["cases"] < 400  # The textbook gives 293 for 80% against 70%.
    assert "hardest" in whobroke("eval", "plan").stdout
