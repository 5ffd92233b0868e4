"""Defines the settings of a store and its service: privacy, retention, rules, evals and alerts."""

from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from whobroke.model.clock import time_or_age
from whobroke.model.verdict import Severity

Service = Literal["slack", "pagerduty", "webhook", "apprise"]
Limit = Annotated[float, Meta(ge=-1e15, le=1e15)]
Text = Annotated[str, Meta(min_length=1)]
_SUBJECTS: Final = ("metric", "field", "schema", "documents", "finding", "gauge")


class PrivacySettings(Struct, frozen=True):
    content: bool = True
    common_secrets: bool = True
    hide_contacts: bool = True
    keys: list[Annotated[str, Meta(pattern=r"\w")]] = []
    patterns: list[Text] = []
    keep_keys: list[Text] = []


class Retention(Struct, frozen=True):
    days: Annotated[float, Meta(gt=0, le=36_500)] | None = None
    megabytes: Annotated[float, Meta(ge=1, le=1e9)] | None = None


class LiveRule(Struct, frozen=True):
    """A limit that needs no baseline. It has exactly one subject."""

    metric: Text | None = None
    field: Text | None = None
    schema: Text | None = None
    documents: Text | None = None
    gauge: Text | None = None
    agent: Text | None = None
    receiver: Text | None = None
    above: Limit | None = None
    below: Limit | None = None
    statistic: Literal["each", "mean", "median", "p95"] = "each"
    share: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    minutes: Annotated[int, Meta(ge=1, le=10_080)] | None = None
    min_runs: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    where: dict[str, str | bool | int] = {}
    severity: Severity = "degraded"
    finding: Text | None = None
    hold_minutes: Annotated[float, Meta(ge=0, le=10_080)] = 5.0
    recovery_margin: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    group_by: Text | None = None
    """An attribute, or "component". The rule is judged apart for each of its values."""

    def __post_init__(self) -> None:
        limited = self.above is not None or self.below is not None
        either = self.schema or self.finding
        problems = {
            f"a rule needs exactly one of {', '.join(_SUBJECTS)}": sum(bool(getattr(self, s)) for s in _SUBJECTS) != 1,
            "this rule needs 'above' or 'below'": not (limited or either),
            "'schema' and 'finding' take no 'above', 'below' or 'statistic'": either
            and (limited or self.statistic != "each"),
            "'agent' and 'receiver' go with 'field' or 'schema', and 'agent' with 'finding'": not (
                self.field or self.schema
            )
            and (self.receiver or (self.agent and not self.finding)),
            "'share' needs statistic = 'each'": self.share and self.statistic != "each",
            "'gauge' takes no 'where', 'group_by', 'share', 'statistic' or 'min_runs'": self.gauge
            and (self.where or self.group_by or self.share or self.min_runs or self.statistic != "each"),
        }
        for problem, present in problems.items():
            if present:
                raise ValueError(problem)

    @property
    def window_minutes(self) -> int:
        """For a gauge, how old its last value may be."""
        return self.minutes or (1500 if self.gauge else 15)


class LiveEval(Struct, frozen=True):
    """A suite whose checks score a sample of the runs."""

    suite: Text
    share: Annotated[float, Meta(gt=0, le=1)] = 0.1
    max_calls_per_day: Annotated[int, Meta(ge=1, le=10**9)] = 1000
    max_usd_per_day: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    where: dict[str, str | bool | int] = {}


class SourceSettings(Struct, frozen=True):
    """Somewhere to pull from. The service follows each."""

    tool: Text
    """Or a bucket's URL."""
    project: Text | None = None
    since: Text | None = None
    service: Text | None = None
    environment: Text | None = None
    every: Annotated[float, Meta(ge=1, le=600)] = 60.0
    """Seconds."""
    share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """Of a bucket's traces, how many to keep."""

    def __post_init__(self) -> None:
        if self.since:
            time_or_age(self.since)

    @property
    def start(self) -> int | None:
        return time_or_age(self.since) if self.since else None


class Route(Struct, frozen=True):
    to: Service
    url: Text | None = None
    url_env: Text | None = None
    secret_env: Text | None = None
    severity: Severity = "degraded"
    workflows: list[Text] = []
    components: list[Text] = []
    only: Literal["all", "pages", "escalations"] | None = None


class AlertSettings(Struct, frozen=True):
    link: Annotated[str, Meta(pattern=r"^https?://[^/\s]+\S*$")] | None = None
    escalate_after_hours: Annotated[float, Meta(gt=0, le=8760)] = 24.0
    outages: bool = True
    also_page: list[Text] = []
    """Environments that page although their names say that they are not production."""
    routes: dict[str, Route] = {}
