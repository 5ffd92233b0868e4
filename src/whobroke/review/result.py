"""Defines what `review` concludes. These types are its JSON."""

from typing import Literal

from msgspec import Struct

from whobroke.model.errors import Skipped
from whobroke.model.verdict import Edge, Estimate


class Footing(Struct):
    """How far a section can be trusted."""

    confidence: Literal["high", "medium", "low"]
    assumes: list[str]
    would_raise: list[str]


class Figures(Struct):
    """For one run, on average. `reliability` is the share with no error, finding or bad score."""

    seconds: Estimate | None
    handoffs: Estimate | None
    tokens: Estimate | None
    cost_usd: Estimate | None
    reliability: Estimate | None


class AgentFacts(Struct):
    """Amounts are averages over all runs, also those that it takes no part in."""

    agent: str
    in_runs: Estimate
    seconds: float
    on_critical_path: float
    tokens: float | None
    cost_usd: float | None
    tools: list[str]
    uses_model: bool
    decides: str | None


class Fragile(Struct):
    """An agent, or with a `receiver` a hand-off. Time and cost are for a run that has it."""

    agent: str
    receiver: str | None
    runs: int
    failures: Estimate | None
    """Its share of the failed runs."""
    seconds: float
    cost_usd: float | None


class Waste(Struct):
    kind: Literal["duplicate", "pass_through", "idle_validator", "sequential", "resent_context", "repeats"]
    agents: list[str]
    text: str
    advice: str
    share: Estimate
    examples: list[str]


class Handling(Struct):
    failure: str
    where: str
    runs: Estimate
    then: dict[str, int]
    """What the system did, with the number of times."""
    missing: str | None
    example: str


class ProposedStep(Struct):
    action: Literal["drop", "merge", "parallel", "cache"]
    agents: list[str]
    """The one that goes, and then the one that takes over."""
    why: str


class Role(Struct):
    agent: str
    takes_in: list[str]
    owns: str


class Design(Struct):
    steps: list[ProposedStep]
    roles: list[Role]
    projected: Figures | None


class WorkflowReview(Struct, kw_only=True):
    name: str
    verdict: Literal["overbuilt", "lean", "unknown"]
    summary: str
    runs: int
    runs_read: int
    now: Figures
    decisions_per_run: float | None
    waiting_seconds: float
    critical_path: list[str]
    agents: list[AgentFacts]
    edges: list[Edge]
    failed_runs: int
    fragility: list[Fragile]
    unplaced_failures: int
    waste: list[Waste]
    handling: list[Handling]
    design: Design
    rules: str
    """TOML for the settings."""
    footing: dict[str, Footing]


class DesignDifference(Struct):
    what: str
    unit: str
    before: Estimate | None
    projected: Estimate | None
    after: Estimate | None
    difference: Estimate | None
    verdict: Literal["better", "worse", "unclear", "unknown"]


class DesignComparison(Struct):
    before: str
    after: str
    agents_gone: list[str]
    agents_new: list[str]
    differences: list[DesignDifference]


class Review(Struct, kw_only=True):
    schema_version: int = 1
    runs: int
    workflows: list[WorkflowReview]
    comparisons: list[DesignComparison] = []
    skipped: Skipped
