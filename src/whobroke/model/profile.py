"""Defines what the last tick saw of a component or a hand-off. Only the pages read this."""

from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from whobroke.model.verdict import ChangeSeen, Chart, ErrorCount, Estimate, Routing

MetricHealth: TypeAlias = Literal["nominal", "degraded", "critical", "no_data", "learning", "unwatched"]


class Subject(NamedTuple):
    kind: str
    """agent, tool, model or hand-off; "run" stands for the workflow as a whole."""
    name: str = ""
    receiver: str = ""


class MetricReading(Struct):
    metric: str
    where: str
    what: str
    unit: str
    state: MetricHealth
    before: Estimate | None
    lately: Estimate | None
    chart: Chart
    receiver: str = ""
    """For a route, where it leads."""


class Spread(Struct):
    counts: list[int]
    median: float
    slowest: float | None
    """The 95th percentile, if there are runs enough for one."""


class Histogram(Struct):
    edges: list[float]
    """In seconds, evenly spaced on a logarithmic scale."""
    before: Spread | None
    lately: Spread | None


class Profile(Struct, kw_only=True):
    runs: int
    has_baseline: bool
    metrics: list[MetricReading]
    fields: list[MetricReading]
    routes: list[MetricReading]
    latency: Histogram | None
    routing: Routing | None
    errors: list[ErrorCount]
    changes: list[ChangeSeen]


class Listed(Struct):
    subject: Subject
    runs: int
    state: MetricHealth
    failures: Estimate | None
    median_seconds: float | None
