"""Defines what `check` concludes. These types are its JSON: times are ISO 8601 in UTC, intervals 95% unless said."""

from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from whobroke.model.errors import Skipped
from whobroke.model.quotes import Quotes

Severity: TypeAlias = Literal["degraded", "critical"]
Status: TypeAlias = Literal["nominal", "degraded", "critical", "unknown"]
DeployVerdict: TypeAlias = Literal["pass", "fail", "waiting", "undecided"]
FixState: TypeAlias = Literal["watching", "validated", "failed", "rolled_back"]


class Estimate(Struct):
    value: float
    n: int
    interval: tuple[float, float] | None


class Chart(Struct):
    """For drawing only, and so left out of the JSON. Times are nanoseconds."""

    points: list[tuple[int, float, int]]
    """Each bucket's time, mean and number of runs."""
    normal: float | None
    threshold: float | None
    marks: list[tuple[int, str]]
    band: tuple[float, float] | None = None
    """Where the baseline's points usually lie."""


class Evidence(Struct):
    metric: str
    where: str
    what: str
    unit: str
    before: Estimate | None
    """None for a component that did not exist before."""
    after: Estimate
    breached: bool = False
    threshold: float | None = None


class Cause(Struct):
    component: str
    kind: str
    confidence: float
    segment: dict[str, str] | None


class ChangeSeen(Struct):
    time: str
    component: str | None
    kind: str
    summary: str
    diff: list[str]
    hours_from_onset: float | None = None


class Cleared(Struct):
    component: str
    kind: str
    why: str


class ErrorCount(Struct):
    component: str | None
    message: str
    runs: Estimate
    """The share of runs with this error."""
    count: int


class Routing(Struct):
    """Runs by true route, and then by the route taken."""

    router: str
    before: dict[str, dict[str, int]]
    after: dict[str, dict[str, int]]


class FixEvidence(Struct):
    metric: str
    where: str
    what: str
    unit: str
    normal: Estimate | None
    before: Estimate | None
    after: Estimate | None
    state: Literal["back", "not back", "unclear", "worse", "expected"]

    @property
    def outcome(self) -> str:
        said = {"back": "recovered", "not back": "not recovered", "unclear": "too early to tell"}
        return said.get(self.state, "worse, as announced" if self.state == "expected" else self.state)


class FixReport(Struct, kw_only=True):
    id: str
    incident: str
    workflow: str
    component: str
    kind: str
    state: FixState
    reason: str
    recorded: bool
    """False for a change that was only seen in the traces, or reported as a deploy."""
    at: str
    decided_at: str | None = None
    verdict: FixState | None = None
    """What was decided, which a rollback does not change."""
    rolled_back_at: str | None = None
    rolled_back_because: str | None = None
    runs: int = 0
    runs_needed: int | None = None
    note: str = ""
    override: str | None = None
    overridden: list[str] = []
    evidence: list[FixEvidence] = []
    confounders: list[ChangeSeen] = []
    rechecked: list[str] = []
    undoes: list[str] = []

    @property
    def title(self) -> str:
        what = f"{self.kind} fix" if self.recorded else f"{self.kind} change"
        return f"The {what} {self.id} to {self.component}{f' ({self.note})' if self.note else ''}."

    @property
    def is_a_fix(self) -> bool:
        """Otherwise it is, as far as anyone knows, an unrelated deploy."""
        return self.recorded or self.outcome not in ("watching", "no effect")

    @property
    def outcome(self) -> str:
        """Its state in words. A change that no one called a fix cannot be said to have failed as one."""
        if self.recorded or self.state != "failed":
            return self.state.replace("_", " ")
        return "made it worse" if any(each.state == "worse" for each in self.evidence) else "no effect"

    @property
    def caveats(self) -> list[str]:
        return (
            [f"It was started against advice, for this reason: {self.override}.", *self.overridden]
            if self.override
            else []
        )


class ReplaySeen(Struct):
    at: str
    summary: str
    record: str


class HypothesisSeen(Struct):
    id: str
    model: str
    component: str
    text: str
    test: str
    step: int | None
    runs: list[str]
    state: Literal["suggested", "accepted", "rejected"]
    reason: str | None
    """The person's."""

    @property
    def words(self) -> str:
        by = f"{self.id}, by {self.model}" + (f" and {self.state} by a person ({self.reason})" if self.reason else "")
        return f"{self.component}{'' if self.step is None else f', step {self.step}'}: {self.text} [{by}]"


class SignalLimit(Struct, frozen=True, omit_defaults=True):
    """What a healthy run keeps to, for one metric."""

    metric: str
    at_most: float | None = None
    at_least: float | None = None


class Symptom(Struct, omit_defaults=True):
    """What marks one run as part of an incident."""

    text: str
    count: int
    """How many runs since the onset show it, out of the `measured` that were looked at and could have."""
    measured: int
    limits: list[SignalLimit]
    runs: list[str] = []
    """The latest that show it. These and the `healthy` ones are left out of the JSON."""
    healthy: list[str] = []


class RunGroup(Struct):
    """Some of an incident's bad runs, which were asked the like or which failed alike."""

    by: Literal["request", "failure"]
    name: str
    bad: Estimate
    rest: Estimate
    """The group's share of the bad runs since the onset, and of the other runs that could have been bad."""
    runs: list[str]


class Impact(Struct):
    """Who has met the incident's symptom since its onset."""

    runs: int
    conversations: int | None
    customers: int | None
    """None if the runs do not say."""
    exact: bool
    """If not, `runs` is estimated from a sample, and the other two are only those that the sample has."""
    extra_usd_per_day: Estimate | None
    """How much more all runs cost than they did. None if their cost is unknown."""
    bad_runs_usd_per_day: float | None


class IncidentReport(Struct, kw_only=True):
    id: str
    workflow: str
    state: Literal["investigating", "diagnosed", "fixing", "resolved", "accepted"]
    severity: Severity
    summary: str
    fault: str
    causes: list[Cause]
    onset: str
    onset_interval: tuple[str, str]
    """An 80% range."""
    detected_at: str
    closed_at: str | None
    accepted_because: str | None
    victims: list[str]
    evidence: list[Evidence]
    other_differences: list[Evidence]
    errors: list[ErrorCount]
    routing: Routing | None
    examples: dict[str, list[str]]
    changes: list[ChangeSeen]
    cleared: list[Cleared]
    would_settle: list[str]
    next_step: str
    outage: str | None = None
    """For an outage, its commonest error without ids and times."""
    impact: Impact | None = None
    quotes: Quotes | None = None
    """For a fault in what is said, real inputs and outputs that show it."""
    diagnosed_at: str | None = None
    fixed_at: str | None = None
    hours_to: dict[str, float | None] = {}
    """From the onset: to `detect`, to `diagnose` and to `fix`."""
    fixes: list[FixReport] = []
    replays: list[ReplaySeen] = []
    hypotheses: list[HypothesisSeen] = []
    example_links: dict[str, str] = {}
    """For example runs, their traces in another tool."""
    symptom: Symptom | None = None
    groups: list[RunGroup] = []

    @property
    def public(self) -> "IncidentReport":
        """Without the long lists of run ids."""
        return replace(self, symptom=self.symptom and replace(self.symptom, runs=[], healthy=[]))

    @property
    def involved(self) -> set[str]:
        """The cause, its victims, and the agents whose calls to it are among the evidence."""
        within = f"{self.causes[0].component} (in "
        callers = (each.where.removeprefix(within)[:-1] for each in self.evidence if each.where.startswith(within))
        return {self.causes[0].component, *self.victims, *callers}

    @property
    def is_open(self) -> bool:
        return self.closed_at is None


class WaitingBreach(Struct):
    workflow: str
    since: str
    severity: Severity
    segment: dict[str, str] | None
    evidence: Evidence


class Notice(Struct):
    workflow: str
    kind: str
    text: str


class MetricState(Struct):
    metric: str
    level: str
    state: Literal["nominal", "degraded", "critical", "no_data", "learning"]
    unit: str
    normal: float | None
    """None while it is learning."""
    recent: Estimate | None
    threshold: float | None


class AgentUse(Struct):
    agent: str
    runs: int
    median_seconds: float
    p95_seconds: float
    mean_cost_usd: float | None


class ScoreSeen(Struct):
    name: str
    agent: str | None
    better: Literal["high", "low"]
    mean: Estimate
    both_ways: bool = False
    """Its name leaves the direction in doubt, so `better` is a guess and a shift either way can breach."""


class Edge(Struct):
    sender: str
    receiver: str
    per_run: float


class BaselineUsed(Struct):
    start: str
    end: str
    runs: int
    provisional: bool


class WorkflowReport(Struct, kw_only=True):
    name: str
    status: Status
    runs: int
    start: str
    end: str
    baseline: BaselineUsed | None
    runs_judged: int
    lacking: str | None
    """Why the status is unknown, and what would do."""
    metrics: list[MetricState]
    cost_per_successful_run: Estimate | None
    routing: Routing | None
    errors: list[ErrorCount]
    agents: list[AgentUse]
    scores: list[ScoreSeen]
    edges: list[Edge]
    changes: list[ChangeSeen]
    recent_since: str | None = None
    """Since when the `recent` level of its metrics is taken."""


class Deploy(Struct, kw_only=True):
    """One or more changes that came together, and what the runs since say of them."""

    workflow: str
    time: str
    version: str | None
    changes: list[ChangeSeen]
    verdict: DeployVerdict
    reason: str
    runs: int
    side_by_side: bool
    """It was compared with other versions that ran at the same time, and not with the day before."""
    incident: str | None


class Report(Struct, kw_only=True):
    schema_version: int = 1
    runs: int
    status: Status
    now: str | None
    incidents: list[IncidentReport]
    breaches: list[WaitingBreach]
    notices: list[Notice]
    workflows: list[WorkflowReport]
    skipped: Skipped
    fixes: list[FixReport] = []
    deploys: list[Deploy] = []
    charts: dict[tuple[str, str], Chart] = {}
    """By the incident's id, or else the workflow's name, and the metric."""
    shapes: dict[str, list[Evidence]] = {}
    """By the incident's id: what its culprit hands on, field by field. Like `charts`, it is left out of the JSON."""
