"""Declares the signals for outputs that are well formed and wrong. `signals/content/` observes all of these."""

from typing import Any

from whobroke.signals.content.learner import Content
from whobroke.signals.declaration import declare

_SUBJECTS = {"": "outputs", "arguments": "tool arguments", "result": "results"}


_VERBS = {
    "mismatch": "gives an output that fits some other input",
    "omission": "leaves out what its input calls for",
    "generic": "gives an output that takes nothing from its input",
    "unsupported": "uses a figure or id that it was not given",
    "debris": "leaves placeholders, stray tokens or garbled text",
    "unusual_route": "sends the work to another agent than it used to",
    "missing_action": "omits a tool call that it used to make",
    "outvoted": "gives an answer that no other agent shares",
    "slips": "slips in its use of tools",
    "foreign": "writes in another language or style",
}


def _content(name: str, label: str, fault: str, **traits: Any) -> None:
    """An agent's arguments come before its tools' results, and those before its own output."""
    usual = {
        "worse": "higher",
        "min_effect": 0.03,
        "stage": 13,
        "reaction": 0.05,
        "shared": True,
        "marks_failure": True,
        "wording": Content,
        "needs": "text",
        "verb": _VERBS.get(name, ""),
        "describe": lambda detail: label.format(_SUBJECTS.get(detail, detail)),
        "variants": {"arguments": {"stage": 0}, "result": {"stage": 2, "role": "result", "weight": 3}},
    }
    declare(name, label=label.format("outputs"), fault=fault, learner=Content, **usual | traits)


_content("mismatch", "{} that fit some other input", "wrong content")
_content("omission", "{} that leave out what their input calls for", "lost content", min_effect=0.05)
_content("generic", "{} that take nothing from their input", "generic output", reaction=0.2)
_content("unsupported", "{} with a figure or id that no source holds", "invented values", needs="answers")
_content("debris", "{} with placeholders, stray tokens or garbled text", "debris", wording=None, min_effect=0.02)
_content(
    "unusual_route",
    "requests sent elsewhere than their words used to lead",
    "misrouting",
    stage=15,
    needs="routes",
    shared=False,
    wording=None,
)
_content(
    "missing_action",
    "turns without the tool call that their words used to go with",
    "missing action",
    needs="actions",
    stage=3,
)
_content(
    "outvoted",
    "answers that no agent with the same question shares",
    "lower quality",
    weight=12,
    needs="panels",
    stage=14,
)
_content(
    "slips",
    "turns with a slip in the use of tools",
    "slips",
    weight=8,
    needs="arguments",
    stage=3,
    wording=None,
    min_effect=0.06,
)
_content("foreign", "{} in a language or style that it has not used before", "foreign output", needs="answers")
_content(
    "wording",
    "{} in new words, or for new kinds of input",
    "lower quality",
    min_effect=0.4,
    marks_failure=False,
    explains=False,
    weight=0.2,
    variants={},
    needs=None,
)
