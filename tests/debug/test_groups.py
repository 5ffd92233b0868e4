"""What an incident's bad runs have in common."""

import random

import pytest

from benchmarks.simulation.traffic import play
from tests.worlds import at, check, unscored
from whobroke.report import words

ENGLISH = (
    "Hello, {} for order {}, please",
    ["I want a refund", "where is my parcel", "a new address", "a copy"],
)
CHINESE = "你好，{}，订单{}", ["我要申请退款", "我的包裹在哪里", "请修改地址", "请给我发票"]  # noqa: RUF001


def incident_with(language, error_of):
    """`error_of` is given a run's subject and a random number, and returns how its search fails, if it does."""
    (form, subjects), rng = language, random.Random(0)
    runs = list(play(unscored(days=4.5, runs_per_day=150, payloads="none", labels={}, tool_failures={"search": 0.0})))
    for run in runs:
        run.input = form.format(subjects[subject := rng.randrange(4)], rng.randrange(10**5))
        if run.start > at(3.3) and (error := error_of(subject, rng.random())):
            next(call for call in run.calls if call.name == "search").error = error
    (incident,) = check(runs, 3).incidents
    return incident


@pytest.mark.parametrize(("language", "word"), [(ENGLISH, "refund"), (CHINESE, "我要申请")])
def test_a_fault_in_one_kind_of_request_has_that_topic_as_its_segment(language, word):
    incident = incident_with(language, lambda subject, chance: subject == 0 and chance < 0.9 and "HTTP 500")
    (group,) = incident.groups
    assert (group.by, word in group.name, group.bad.value, group.rest.value < 0.1) == ("request", True, 1.0, True)
    assert incident.causes[0].segment["topic"] in language[1][0]
    assert f"100% of {group.bad.n} bad runs" in words.group(group)


def test_a_fault_in_all_requests_has_no_topic_and_is_grouped_by_its_errors():
    incident = incident_with(ENGLISH, lambda _, chance: chance < 0.6 and ("HTTP 429" if chance < 0.4 else "timed out"))
    assert incident.causes[0].segment is None
    assert [(each.by, each.name, round(3 * each.bad.value)) for each in incident.groups] == [
        ("failure", "search fails with HTTP 429", 2),
        ("failure", "search fails with timed out", 1),
    ]
