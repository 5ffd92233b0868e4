"""Defines the limits of a guard, and what a guard or a fallback writes on a span."""

from typing import Annotated, Final, Literal, TypeAlias

from msgspec import Meta, Struct

Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0)]
Action: TypeAlias = Literal["refused", "stopped", "watched", "over_cap", "degraded", "dropped", "unpriced"]
"""A refusal leaves the run to go on, and a stop does not. What was watched would have been one of the two."""

EVENT: Final = "whobroke.guard"
ACTION, REASON, MESSAGE, AGENT = f"{EVENT}.action", f"{EVENT}.reason", f"{EVENT}.message", "whobroke.agent"
WRAPPER: Final = "whobroke.wrapper"
"""Marks a span that is there only to hold a run together."""
BOARD: Final = "board.write"
"""The tool as which a write to the blackboard is recorded."""


class Rights(Struct, frozen=True, forbid_unknown_fields=True):
    """Patterns of the blackboard's keys. An agent can read what it can write."""

    reads: list[Name] = []
    writes: list[Name] = []


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    max_hops: Count | None = None
    edges: list[tuple[Name, Name]] | None = None
    max_rounds: Annotated[int, Meta(ge=1)] | None = None
    max_same_calls: Annotated[int, Meta(ge=1)] | None = None
    polling: list[Name] = []
    budget_usd: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    budget_tokens: Count | None = None
    budget_seconds: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    writes: dict[Name, Name] = {}
    leases: Name | None = None
    lease_seconds: Annotated[float, Meta(gt=0, le=1e9)] = 900.0
    contracts: Name | None = None
    board: dict[Name, Rights] | None = None
    watch_only: bool = False


class Intervention(Struct, frozen=True):
    action: Action
    reason: str
    message: str
    time: int
    agent: str | None = None
    tool: str | None = None
