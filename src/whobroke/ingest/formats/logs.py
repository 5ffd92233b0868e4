"""Turns log records and exported scores into remarks on a span."""

from typing import Any, Final

from whobroke.ingest.dialects.scores import BY, COMMENT, JUDGE
from whobroke.model.clock import parse_time
from whobroke.model.run import Score
from whobroke.model.telemetry import Event, Remark
from whobroke.model.text import digest_of

ABOUT_TRACE: Final = "whobroke.trace"
"""An event with attributes that a tool keeps apart from the trace's spans. They belong on its outermost ones."""
SCORE_ID, SCORE_UPDATED = "whobroke.score.id", "whobroke.score.updated"


def remark(trace_id: str, span_id: str, event: Event, body: Any) -> Remark:
    """A log record. Older senders put the event's name in an attribute, and its content in the body."""
    event.name = event.name or str(event.attributes.get("event.name", ""))
    if isinstance(body, dict):
        if moved := _moved_messages(body):
            event.name, body = "gen_ai.client.inference.operation.details", moved
        event.attributes = body | event.attributes
    return Remark(trace_id, span_id, event)


def _moved_messages(body: dict[str, Any]) -> dict[str, Any]:
    """AWS's distribution moves a span's content into one record. A message there may hold a whole event's fields."""
    moved = {}
    for side in ("input", "output"):
        if isinstance(held := body.get(side), dict) and isinstance(held.get("messages"), list):
            given = [each for each in held["messages"] if isinstance(each, dict)]
            given = [each | each["content"] if isinstance(each.get("content"), dict) else each for each in given]
            answers = [each | {"content": each["message"]} for each in given if "message" in each]
            moved[f"gen_ai.{side}.messages"] = answers or given
    return moved


def evaluation(
    trace_id: str, span_id: str, name: Any, value: Any, time: int, label: Any = None, agent: str | None = None
) -> Remark:
    """A score from elsewhere, as the standard event that carries one."""
    if not isinstance(name, str):
        raise ValueError("a score has no name")
    if isinstance(value, str):
        value, label = None, value
    attributes = {
        "gen_ai.evaluation.name": name,
        "gen_ai.evaluation.score.value": value,
        "gen_ai.evaluation.score.label": label,
        **({"whobroke.agent": agent} if agent else {}),
    }
    return Remark(trace_id, span_id, Event("gen_ai.evaluation.result", time, attributes))


def score_remark(trace_id: str, span_id: str, score: Score, given: int, conversation: str | None = None) -> Remark:
    """A score of a run, or else of a conversation. `given` is when it was given.

    It replaces the score of the same name that the same person, or a judge, gave the same work earlier.
    """
    made = evaluation(trace_id, span_id, score.name, score.value, score.time, score.label, score.agent)
    more = {COMMENT: score.comment, BY: score.by, JUDGE: score.judge, "gen_ai.conversation.id": conversation}
    made.event.attributes |= {key: value for key, value in more.items() if value}
    if score.by or score.judge or conversation:
        place = repr((score.name, score.agent, span_id, score.by, bool(score.judge)))
        made.event.attributes |= {SCORE_ID: f"{digest_of(place):x}", SCORE_UPDATED: given}
    return made


def editable(score: Remark, name: object, updated: object) -> Remark:
    """With its id in the tool that holds it, so that a later state replaces it."""
    if name:
        score.event.attributes |= {SCORE_ID: str(name), SCORE_UPDATED: parse_time(updated) if updated else 0}
    return score
