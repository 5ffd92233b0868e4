"""No verdict uses a later span, the order of the input, or a component's name."""

import gzip
import json
import random

import pytest

from benchmarks.history import write_history
from benchmarks.simulation.systems import Deploy, Fault
from benchmarks.simulation.traffic import play
from tests.spans import line
from tests.worlds import SETTINGS, check, system
from whobroke.ingest.files import Reading, read_runs
from whobroke.model.clock import parse_time
from whobroke.report.jsonout import report_json

WORLD = system(
    Fault("drops", "planner", 9, 0.6),
    Fault("fails", "search", 11, 1),
    days=12,
    runs_per_day=90,
    deploys=[Deploy(11.2, "writer", 1, 1.2, True)],
)


@pytest.fixture(scope="module")
def spans(tmp_path_factory):
    write_history(path := tmp_path_factory.mktemp("history") / "all.gz", play(WORLD))
    return [span for text in gzip.open(path) for span in json.loads(text)["resourceSpans"][0]["scopeSpans"][0]["spans"]]


def checked(tmp_path, spans, until=7, edit=lambda text: text):
    (path := tmp_path / "traces").write_text(
        edit("".join(line(spans[at : at + 500]) for at in range(0, len(spans), 500)))
    )
    return check(read_runs([path], SETTINGS, Reading()), until)


def verdicts(report):
    return [(each.id, each.detected_at, each.causes[0].component) for each in report.incidents]


@pytest.mark.parametrize("until", [7, None])
def test_cutting_the_file_at_the_detection_keeps_the_incident(tmp_path, spans, until):
    whole = verdicts(checked(tmp_path, spans, until))
    assert [name for _, _, name in whole] == ["planner", "search"]
    for count, (_, detected, _) in enumerate(whole, 1):
        earlier = [span for span in spans if int(span["endTimeUnixNano"]) <= parse_time(detected)]
        assert verdicts(checked(tmp_path, earlier, until)) == whole[:count]


def test_a_late_score_counts_only_once_it_has_come():
    runs = list(play(system(Fault("worse", "writer", 9, 1), payloads="none", days=14)))
    prompt = check(runs).incidents[0]
    for score in (score for run in runs for score in run.scores):
        score.time += 48 * 3600 * 10**9
    late = check(runs).incidents[0]
    assert late.detected_at > "2030-01-18" > prompt.detected_at
    assert (late.causes[0].component, late.onset[:10]) == ("writer", prompt.onset[:10])


def test_the_order_of_the_spans_changes_nothing(tmp_path, spans):
    shuffled = random.Random(0).sample(spans, len(spans))
    assert report_json(checked(tmp_path, shuffled)) == report_json(checked(tmp_path, spans))


def test_renaming_the_components_changes_only_their_names(tmp_path, spans):
    names = {"planner": "zygotes", "finder": "broken", "checker": "aardwol", "writer": "faulty", "search": "stable"}

    def rename(text):
        for old, new in names.items():
            text = text.replace(old, new)
        return text

    def ranking(report, translate):
        return [(i.detected_at, [(translate(c.component), c.confidence) for c in i.causes]) for i in report.incidents]

    assert ranking(checked(tmp_path, spans, edit=rename), str) == ranking(checked(tmp_path, spans), rename)
