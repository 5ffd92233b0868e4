"""Defines what is kept of a judge's work between rounds.

The pages and the alerts read it. A new field needs a default.
"""

from typing import Literal

from msgspec import Struct, field

from whobroke.judging.budget import Budget
from whobroke.model.verdict import Estimate


class Comparison(Struct, kw_only=True):
    """One question about one agent, asked of runs from before and after a moment."""

    question: str
    workflow: str
    agent: str
    cause: Literal["change", "incident", "sample", "upstream"]
    """What raised the doubt. "upstream" is that a later agent's work got worse."""
    why: str
    since: int
    start: int = 0
    until: int = 0
    """The runs from `start` to `since` are compared with those from `since` to `until`."""
    looks: int = 0
    state: Literal["open", "worse", "no harm", "too few runs"] = "open"
    before: Estimate | None = None
    after: Estimate | None = None
    z: float = 0.0
    reported: bool = False
    """The monitor has been told that it is worse."""


class JudgedRate(Struct):
    """How often the answer to one question was bad for one agent, in the last week."""

    question: str
    workflow: str
    agent: str
    judged: Estimate
    corrected: Estimate | None = None
    """Without the judge's errors, as far as people's labels show them."""


class Agreement(Struct):
    """A judge against people's labels."""

    labels: int
    agreed: int
    usable: bool
    """The labels show that the judge is better than chance, so that its errors can be taken out."""


class JudgeChange(Struct):
    question: str
    time: int
    text: str


class JudgeState(Struct):
    budget: Budget = field(default_factory=Budget)
    broken: str | None = None
    """Why it cannot start."""
    ids: dict[str, str] = {}
    """The id of each question, by which an edit shows."""
    served_by: dict[str, list[str]] = {}
    """For each question, the names that the server has given its model."""
    to_recheck: dict[str, int] = {}
    """For each question whose judge may have changed, a time from before that."""
    rechecked: dict[str, int] = {}
    changes: list[JudgeChange] = []
    comparisons: list[Comparison] = []
    rewrote_history: bool = False
    """Runs from days ago have gained or lost verdicts, and their baselines have yet to be learnt again."""
    rates: list[JudgedRate] = []
    agreement: dict[str, Agreement] = {}
