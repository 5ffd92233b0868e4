"""Declares the signals that describe the users' requests.

Expected values allow for all of these, which the table works out from its runs.
"""

from array import array
from collections.abc import Collection, Sequence
from typing import TypeAlias

from whobroke.signals.content.texts import Texts
from whobroke.signals.declaration import declare
from whobroke.signals.learner import Learner
from whobroke.signals.metric import Key
from whobroke.signals.views import RunView
from whobroke.text.words import start_of

Request: TypeAlias = tuple[bytes, str]
"""The digests of its words, as 32-bit numbers, and how it begins."""


class Requests(Learner[None]):
    """It only notes what was asked. What that does to each metric is learnt with the metric's baseline."""

    name, model = "request", None

    @staticmethod
    def note(whole: RunView) -> Request | None:
        if not (asked := Texts.request(whole)):
            return None
        return array("I", sorted(asked.digests(96))).tobytes(), start_of(asked.raw, 200)

    @staticmethod
    def learn(notes: Sequence[Request], parts: Collection[str] | None = None) -> dict[str, None]:
        return {}

    def observe(self, notes: Sequence[Request], ends: Sequence[int]) -> list[dict[Key, float]]:
        return [{}] * len(notes)


declare("_request", family="input", stage=0, learner=Requests)
declare("label", label="runs with {}", family="input", stage=0, role="segment")
declare(
    "conversation_turn", label="turn of the conversation", family="input", unit="count", stage=0, role="turn_number"
)
