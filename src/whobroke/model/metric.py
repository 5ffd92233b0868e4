"""What is measured, on whom, and what kind of thing it is."""

from collections.abc import Mapping
from typing import Final, Literal, NamedTuple, TypeAlias

from whobroke.model.findings import CATALOGUE

Family: TypeAlias = Literal["quality", "failure", "time", "volume", "count", "shape", "choice", "input"]
Level: TypeAlias = Literal["agent", "coordination", "outcome"]
Key: TypeAlias = tuple[str, str, str, str, str]
"""A `Metric` as a plain tuple, which is much quicker to build and compares equal to it."""


class Component(NamedTuple):
    kind: str
    """agent, tool, model or traffic."""
    name: str


TRAFFIC: Final = Component("traffic", "traffic")


class Kind(NamedTuple):
    family: Family
    unit: Literal["share", "score", "count", "seconds", "tokens", "usd", "size"]
    worse: int
    """1 if more is worse, -1 if less is. 0 marks a clue, which can explain a breach but not be one."""
    stage: int
    """When, within one agent's turn, the value is settled. A cause has a lower stage than its effect."""
    words: str
    """How to say it, with {} for the metric's detail."""

    def unreachable(self, limit: float, worse: int) -> str | None:
        """Why no value can pass this limit in the direction `worse`, if none can."""
        if self.unit == "share" and (limit >= 1 if worse > 0 else limit <= 0):
            return "It is a share between 0 and 1. For 5%, write 0.05."
        if self.unit == "share" and not 0 <= limit <= 1:
            return "It is a share between 0 and 1. For 95%, write 0.95."
        return "It is never negative." if self.unit != "score" and worse < 0 and limit <= 0 else None


KINDS: Final[Mapping[str, Kind]] = {
    "label": Kind("input", "share", 0, 0, "runs with {}"),
    "conversation_turn": Kind("input", "count", 0, 0, "turn of the conversation"),
    "uses_model": Kind("choice", "share", 0, 0, "uses the model {}"),
    "uses_tool": Kind("choice", "share", 0, 0, "uses the tool {}"),
    "delegates": Kind("choice", "share", 0, 0, "delegates to {}"),
    "call_error": Kind("failure", "share", 1, 1, "calls that fail at the first try"),
    "no_result": Kind("failure", "share", 1, 2, "calls that return nothing"),
    "degraded": Kind("quality", "share", 1, 2, "fallbacks ({})"),
    "guard": Kind("choice", "share", 0, 8, "runs in which a guard met {}"),
    "result_size": Kind("shape", "size", 0, 2, "size of the result"),
    "results": Kind("shape", "count", 0, 2, "results per call"),
    "retries": Kind("count", "count", 1, 3, "retries per run"),
    "tool_calls": Kind("count", "count", 1, 3, "tool calls per turn"),
    "model_calls": Kind("count", "count", 1, 4, "model calls per turn"),
    "tokens_in": Kind("volume", "tokens", 1, 5, "tokens read per model call"),
    "tokens_out": Kind("volume", "tokens", 1, 6, "tokens written per model call"),
    "call_latency": Kind("time", "seconds", 1, 7, "time per call"),
    "slow_calls": Kind("time", "share", 1, 8, "unusually slow calls"),
    "cut_off": Kind("quality", "share", 1, 8, "answers cut off at the token limit"),
    "refusal": Kind("quality", "share", 1, 8, "refusals"),
    "error": Kind("failure", "share", 1, 9, "failures"),
    "type": Kind("shape", "share", 0, 10, "{}"),
    "filled": Kind("shape", "share", 0, 11, "`{}` is filled"),
    "size": Kind("shape", "size", 0, 12, "size of {}"),
    "value": Kind("shape", "share", 0, 12, "{}"),
    "empty": Kind("quality", "share", 1, 10, "empty answers"),
    "facts_kept": Kind("quality", "share", -1, 13, "numbers, dates and ids passed on"),
    "fact": Kind("quality", "share", -1, 13, "fact {} is intact"),
    "fidelity": Kind("shape", "share", -1, 13, "hand-offs that keep their contract"),
    "verdict": Kind("quality", "share", 1, 14, "unfavourable `{}`"),
    "route": Kind("choice", "share", 0, 15, "hands over to {}"),
    "misroute": Kind("quality", "share", 1, 16, "wrong routes"),
    "rework": Kind("count", "count", 1, 16, "times it sends work back or again"),
    "finding": Kind("quality", "share", 1, 16, "runs with {}"),
    "hops": Kind("count", "count", 1, 5, "hand-offs"),
    "score": Kind("quality", "score", -1, 17, "score `{}`"),
    "asked_again": Kind("quality", "share", 1, 18, "users who ask the same again"),
    "latency": Kind("time", "seconds", 1, 19, "time taken"),
    "cost": Kind("volume", "usd", 1, 19, "cost"),
    "slow": Kind("time", "share", 1, 20, "unusually slow runs"),
    "costly": Kind("volume", "share", 1, 20, "unusually costly runs"),
}
_FINDINGS: Final = {
    **dict.fromkeys(("thrash", "fan_out"), KINDS["finding"]._replace(family="count", stage=4)),
    **dict.fromkeys(
        ("growing_context", "over_estimate", "over_cap"), KINDS["finding"]._replace(family="volume", stage=20)
    ),
    "loop": KINDS["finding"]._replace(family="count", stage=20),
    "stopped_at_cap": KINDS["finding"]._replace(family="failure", stage=20),
    "unusable_trace": KINDS["finding"]._replace(family="shape", worse=0),
}
"""Those that are no loss of quality."""
TAILS: Final = {"call_latency": "slow_calls", "latency": "slow", "cost": "costly"}
"""Each of these also has the share of runs far above what is expected, which shows a second mode."""
EXPENSE: Final = ("time", "volume", "count")
"""The families that say what a run takes, and not what its user gets."""
_LOGARITHMIC: Final = ("seconds", "tokens", "usd", "size")
_COORDINATION: Final = frozenset(
    {
        "type",
        "filled",
        "size",
        "value",
        "facts_kept",
        "fact",
        "fidelity",
        "route",
        "delegates",
        "misroute",
        "rework",
        "hops",
        "finding",
    }
)


class Metric(NamedTuple):
    kind: str
    owner_kind: str
    """A component's kind, or "run" for what belongs to the whole run."""
    owner: str
    agent: str
    """Where it is seen: a call's caller, a hand-off's receiver, or else the owner itself."""
    detail: str

    @property
    def spec(self) -> Kind:
        return _spec(self.kind, self.detail)

    @property
    def component(self) -> Component | None:
        return None if self.owner_kind == "run" else Component(self.owner_kind, self.owner)

    @property
    def family(self) -> Family:
        return "input" if self.owner_kind == "traffic" else self.spec.family

    @property
    def logarithmic(self) -> bool:
        return self.spec.unit in _LOGARITHMIC

    @property
    def is_handoff(self) -> bool:
        """Whether this describes what `agent` received from the owner."""
        return self.owner_kind == "agent" and self.owner != self.agent

    @property
    def is_shape(self) -> bool:
        """Whether this describes a payload or one of its fields."""
        return self.kind in ("filled", "type", "size", "value")

    @property
    def level(self) -> Level:
        if self.kind in _COORDINATION:
            return "coordination"
        return "outcome" if self.owner_kind == "run" else "agent"

    @property
    def name(self) -> str:
        """As settings and thresholds spell it: `tool:search@researcher/call_error`."""
        who = self.owner_kind if self.owner_kind in ("run", "traffic") else f"{self.owner_kind}:{self.owner}"
        apart = self.agent and (self.is_handoff or self.owner_kind != "agent")
        return f"{who}{f'@{self.agent}' if apart else ''}/{self.kind}{f':{self.detail}' if self.detail else ''}"

    @property
    def words(self) -> str:
        if self.kind in ("type", "value"):
            path, _, what = self.detail.partition("=")
            return f"{_field(path)} is {what}"
        if self.kind == "no_result" and self.detail:
            return "replies with no results in them"
        if self.kind == "finding":
            entry = CATALOGUE.get(self.detail)
            return self.spec.words.format(entry.words if entry else f"the finding `{self.detail}`")
        return self.spec.words.format(_field(self.detail) if self.kind == "size" else self.detail)


def _spec(kind: str, detail: str) -> Kind:
    return _FINDINGS.get(detail, KINDS[kind]) if kind == "finding" else KINDS[kind]


def _field(path: str) -> str:
    return f"`{path}`" if path else "the payload"


def kind_of(name: str) -> Kind | None:
    """The kind of the metric that has this name. Components' names and details may hold slashes too."""
    parts = (part.partition(":") for part in name.split("/")[1:])
    return next((_spec(kind, detail) for kind, _, detail in parts if kind in KINDS), None)
