import pytest

from whobroke.live import lifecycle
from whobroke.model.clock import HOUR
from whobroke.model.problem import Problem

LOOKS = {
    "sure": {},
    "unsure": {"confidence": 0.5},
    "other": {"components": ["b"]},
    "other?": {"components": ["b"], "confidence": 0.5},
    "critical": {"severity": "critical"},
    "harmful": {"pages": True},
    "over": {"ended": 1},
}


@pytest.mark.parametrize(
    ("hours", "alerts"),
    [
        pytest.param("sure sure sure", "opened - -", id="one alert"),
        pytest.param("sure critical sure critical", "opened worsened - -", id="it worsens once"),
        pytest.param("sure harmful", "opened worsened", id="users begin to feel it"),
        pytest.param("sure over over sure", "opened resolved - reopened", id="it comes back"),
        pytest.param("over over", "- -", id="it was over when first seen"),
        pytest.param("unsure other? other", "opened - revised", id="only a sure new name is news"),
        pytest.param("unsure unsure unsure unsure unsure", "opened - - escalated -", id="too long under the gate"),
        pytest.param("unsure ack unsure unsure critical", "opened - - - worsened", id="taken on"),
        pytest.param("sure silence critical critical", "opened - - worsened", id="a silence holds news back"),
        pytest.param("sure silence over", "opened - resolved", id="but not the end"),
    ],
)
def test_what_people_are_told(hours, alerts):
    case, told = None, []
    for hour, look in enumerate(hours.split(), 1):
        if look == "ack":
            case.acknowledged = True
        elif look == "silence":
            case.silenced_until = (hour + 2) * HOUR
        else:
            usual = {"kind": "incident", "key": "k", "title": "t", "components": ["a"], "confidence": 0.9}
            case, _ = lifecycle.follow(case, Problem(**usual | LOOKS[look]), hour * HOUR)
        case, event, _ = lifecycle.announce(case, hour * HOUR, 3)
        case.routes = [] if case.closed else ["route"]
        told.append(event or "-")
    assert told == alerts.split()
