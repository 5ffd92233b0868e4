"""Reads scores from a span's events."""

from typing import Final

from whobroke.ingest.dialects.tables import FIELDS
from whobroke.ingest.jsontext import as_name, as_number
from whobroke.model.clock import LATEST
from whobroke.model.run import Score
from whobroke.model.telemetry import Attributes, Event

COMMENT, BY, JUDGE = "gen_ai.evaluation.explanation", "whobroke.score.by", "whobroke.score.judge"
# Labels that say whether the score's property holds, and so can stand for a number.
_VERDICTS: Final = {
    **dict.fromkeys(("yes", "true", "pass", "passed", "correct", "good", "success", "relevant"), 1.0),
    **dict.fromkeys(("no", "false", "fail", "failed", "incorrect", "bad", "failure", "irrelevant"), 0.0),
}


def read_score(event: Event, agent: str | None) -> Score | None:
    """An evaluator that failed has judged nothing, which is not a low score."""
    attributes = event.attributes
    if event.name != "gen_ai.evaluation.result" or "error.type" in attributes:
        return None
    if not (name := as_name(attributes.get("gen_ai.evaluation.name"))):
        return None
    label = as_name(attributes.get("gen_ai.evaluation.score.label"))
    value = as_number(attributes.get("gen_ai.evaluation.score.value"))
    if value is None and label:
        value = label_value(label)
    time = event.time if 0 < event.time <= LATEST else 0
    agent = as_name(attributes.get("whobroke.agent")) or agent
    comment, by, judge = (as_name(attributes.get(key)) for key in (COMMENT, BY, JUDGE))
    return Score(name, value, time, agent, label, comment, by, judge) if value is not None or label else None


def label_value(label: str) -> float | None:
    return _VERDICTS.get(label.strip().lower())


def response_id(attributes: Attributes) -> str | None:
    return next((as_name(attributes[key]) for key in FIELDS["response_id"] if key in attributes), None)
