"""Reads why a model's response ended, and how it was billed.

Senders wrap the provider's response in many ways, so its keys are sought at any depth. They are sought in the JSON
text, where the quotes of anything that the model wrote are escaped and cannot match.
"""

import re
from typing import Final, Literal

import msgspec

from whobroke.ingest.dialects.node import Node

# Each pattern starts with plain text, which is many times quicker to search for.
_REASON: Final = re.compile(
    r'eason(?:(?<=finish_reason)|(?<=stop_reason)|(?<=done_reason)|(?<=finishReason)|(?<=stopReason))": ?"([\w.-]+)'
)
_INCOMPLETE: Final = re.compile(r'"incomplete_details": ?\{\s*"reason": ?"(\w+)')
_REFUSAL: Final = re.compile(r'"refusal"(?:: ?"[^"]|(?<="type":"refusal")|(?<="type": "refusal"))')
_TIER: Final = re.compile(r'"service_?[tT]ier": ?"(\w+)')
_MODEL: Final = re.compile(r'"model(?:_name|_?[vV]ersion)?": ?"([\w./:@-]{1,200})"')
_ONE_HOUR: Final = re.compile(r'ephemeral_1h_input_tokens": ?(\d{1,12})')
_CUT_OFF: Final = re.compile(r"length|max_?(?:output_?)?tokens|context_window|token_limit")
_REFUSED: Final = re.compile(r"filter|refusal|safety|guardrail|blocked|blocklist|prohibited|recitation")


def finish(node: Node) -> Literal["cut_off", "refused", "unknown"] | None:
    reasons = str(node.fields["finish"]) if "finish" in node.fields else ""
    for event in node.span.events:
        reasons += str(event.attributes.get("finish_reason", ""))
    if text := _text(node):
        if "eason" in text:
            reasons += " ".join(_REASON.findall(text) + _INCOMPLETE.findall(text))
        if "refusal" in text and _REFUSAL.search(text):
            return "refused"
    if not reasons:
        return "unknown"
    reasons = reasons.lower()
    if _CUT_OFF.search(reasons):
        return "cut_off"
    return "refused" if _REFUSED.search(reasons) else "cut_off" if "incomplete" in reasons else None


def service_tier(node: Node) -> str | None:
    found = None if "tier" in node.fields else _TIER.search(_text(node))
    return found[1] if found else node.text("tier")


def model_in_response(node: Node) -> str | None:
    return found[1] if (found := _MODEL.search(_text(node))) else None


def one_hour_writes(node: Node) -> int | None:
    return int(found[1]) if (found := _ONE_HOUR.search(_text(node))) else None


def _text(node: Node) -> str:
    output = node.fields.get("output", "")
    try:
        return output if type(output) is str else msgspec.json.encode(output).decode()
    except (ValueError, TypeError, RecursionError):
        return ""
