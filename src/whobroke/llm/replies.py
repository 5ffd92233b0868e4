"""Reads a server's answer: its text, the tokens that were billed, and why it is of no use if it is not."""

import re
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from whobroke.guard.usage import usage_of
from whobroke.model.run import Usage

_UNFINISHED: Final = {
    **dict.fromkeys(("length", "max_tokens"), "the answer was cut off at the token limit"),
    **dict.fromkeys(
        ("model_context_window_exceeded", "model_length"), "the answer was cut off because the model's context was full"
    ),
    **dict.fromkeys(("content_filter", "refusal"), "the model refused"),
    "schema_enforcement_failed": "the answer was cut off because the server could not keep it in the required format",
    "pause_turn": "the server paused the answer before its end",
    "error": "the server failed while the model was answering",
}


class Reply(NamedTuple):
    text: str = ""
    problem: str | None = None
    usage: Usage | None = None
    served_by: str = ""
    """The server's own name for the model that answered."""


def from_chat_completion(answer: Any) -> Reply:
    choice = answer.choices[0] if answer.choices else None
    if error := getattr(answer, "error", None) or getattr(choice, "error", None):
        return error_inside_200(error)
    usage = _chat_usage(answer)
    if choice is None:
        return Reply(problem="the server answered 200 with no choices", usage=usage)
    content = choice.message.content
    if isinstance(content, list):  # A model that reasons may answer in parts, of which some are its thinking.
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    return reply_of(content, "refusal" if choice.message.refusal else choice.finish_reason, usage)


def from_anthropic_message(answer: Any) -> Reply:
    if error := getattr(answer, "error", None):
        return error_inside_200(error)
    text = "".join(block.text for block in answer.content if block.type == "text")
    return reply_of(text, answer.stop_reason, usage_of(answer))


def reply_of(text: object, finish_reason: str | None, usage: Usage | None) -> Reply:
    if problem := _UNFINISHED.get(finish_reason or ""):
        return Reply(problem=problem, usage=usage)
    if not isinstance(text, str) or not text.strip():
        return Reply(problem="the answer was empty", usage=usage)
    return Reply(text, None, usage)


def error_inside_200(error: object) -> Reply:
    return Reply(problem=f"the server answered 200 with an error: {error_message(error)}")


def error_message(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("message") or body.get("error") or body.get("detail")):
        body = inner
    return str(body)


def without_thinking(answer: str) -> str:
    return re.sub(r"(?s)\A\s*<think>.*?(?:</think>|\Z)", "", answer)


def _chat_usage(answer: Any) -> Usage | None:
    """Thinking is billed as output, and Gemini counts it only in the total."""
    if not (usage := usage_of(answer)):
        return None
    given = answer.usage
    outputs = [given.completion_tokens] if type(given.completion_tokens) is int else []
    if type(given.total_tokens) is int and given.total_tokens >= (usage.input or 0):
        outputs.append(given.total_tokens - (usage.input or 0))
    return replace(usage, output=max(outputs, default=None))
