"""Defines what people are told about: incidents, and the notices that open and close as incidents do."""

from typing import Final, Literal, NamedTuple, TypeAlias

from msgspec import Struct

from whobroke.model.change import Acceptance
from whobroke.model.verdict import Severity

ProblemKind: TypeAlias = Literal[
    "incident",
    "outage",
    "rule",
    "broken_rule",
    "traffic_stopped",
    "scores_stopped",
    "tick_failed",
    "undeliverable",
    "broken_suite",
    "judge_stopped",
    "judge_changed",
    "broken_settings",
    "source_behind",
    "clock",
    "disk_nearly_full",
]
Happening: TypeAlias = Literal[
    "opened",
    "reopened",
    "worsened",
    "revised",
    "escalated",
    "resolved",
    "withdrawn",
    "acknowledged",
    "silenced",
    "accepted",
    "fix_started",
    "fix_validated",
    "fix_failed",
    "fix_rolled_back",
    "rollback_hook",
    "replayed",
    "test",
]
CLOSING: Final = ("resolved", "withdrawn", "accepted")


class Problem(Struct, kw_only=True):
    """Something that is wrong, as the latest look at the data shows it."""

    kind: ProblemKind
    key: str
    """The same at each look. For an incident, its id in the report."""
    title: str
    evidence: list[str] = []
    severity: Severity = "degraded"
    pages: bool = False
    """Whether it is worth waking someone for: users feel it, or whobroke itself has gone blind."""
    workflows: list[str] = []
    components: list[str] = []
    confidence: float | None = None
    next_step: str | None = None
    runs: list[str] = []
    since: int = 0
    detected: int = 0
    ended: int | None = None
    accepted: str | None = None
    acceptance: Acceptance | None = None
    """What to record if a person accepts it."""
    outage: bool = False
    fixing: bool = False
    part_of: str | None = None
    """The id of another incident with the same cause, whose alerts speak for this one too."""
    muted: bool = False
    """It is not in production, so it neither pages nor escalates."""


class Tracked(Struct, kw_only=True):
    """A problem over time. Its own times are the clock's, and the problem's are the data's."""

    id: str
    seen: Problem
    opened: int
    closed: int | None = None
    outcome: Happening | None = None
    acknowledged: bool = False
    silenced_until: int = 0
    escalated: bool = False
    told: Problem | None = None
    """The worst that people have been told since it opened."""
    routes: list[str] = []
    """Those that were told, and so must hear of its end."""
    kept: list[str] = []
    """The example runs that its history rests on."""
    noted: list[str] = []
    """The steps of fixes, and the replays, that its history has."""


class HistoryEntry(NamedTuple):
    """One line of a case's history."""

    case: str
    time: int
    event: Happening
    text: str


class Alert(Struct, kw_only=True):
    """This is the webhook's JSON."""

    schema_version: int = 1
    id: str
    event: Happening
    time: str
    kind: str
    incident: str
    severity: Severity
    page: bool
    escalated: bool
    title: str
    workflows: list[str]
    components: list[str]
    confidence: float | None
    evidence: list[str]
    next_step: str | None
    runs: list[str]
    link: str | None
    fix: str | None = None
    run_links: dict[str, str] = {}


class RuleState(Struct):
    name: str
    state: Literal["ok", "firing", "waiting", "broken"]
    text: str


class Gauge(NamedTuple):
    name: str
    time: int
    value: float
