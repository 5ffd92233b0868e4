"""Lists the findings, each with its meaning and the control that prevents it."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Annotated, Final, NamedTuple

from msgspec import Meta, Struct

from whobroke.model.errors import InputError

Text = Annotated[str, Meta(min_length=1)]


class Finding(Struct, frozen=True):
    kind: str
    agents: tuple[str, ...]
    """Those involved. The first is charged with it; in a loop, all are."""
    steps: tuple[int, ...]
    """The evidence."""
    at: int | None
    """The step at which it went wrong."""
    text: str
    control: str = ""


class FindingKind(NamedTuple):
    words: str
    control: str


CATALOGUE: Final = {
    "loop": FindingKind(
        "work passed back and forth without progress",
        "Cap the hand-offs in a run, and give work that no agent claims an owner.",
    ),
    "thrash": FindingKind(
        "a tool call repeated with the same arguments",
        "Answer a repeated call from the first result, or refuse it and tell the agent why.",
    ),
    "conflicting_writes": FindingKind(
        "two agents changing one record",
        "Let one agent own each record, and refuse a second writer in a run.",
    ),
    "injection_spread": FindingKind(
        "instructions from a tool result passed on to another agent",
        "Hand over typed fields, keep tools' text marked as data, and check risky calls outside the model.",
    ),
    "fan_out": FindingKind(
        "very many agents started at once",
        "Price a fan-out before it starts, and cap it.",
    ),
    "growing_context": FindingKind(
        "a context that grows with every call",
        "Hand over a summary or shared state in place of the whole transcript, and set a token budget.",
    ),
    "over_estimate": FindingKind(
        "a cost over its estimate",
        "Set a budget for the run, and stop when it is spent.",
    ),
    "over_cap": FindingKind(
        "a launch that went over its cap",
        "Price each child at what it really costs, and let the guard refuse and not only watch.",
    ),
    "lost_context": FindingKind(
        "context lost on the way",
        "Make the value a required field of the hand-off, under a contract.",
    ),
    "changed_value": FindingKind(
        "a value changed in transit",
        "Pass ids and amounts as fields that code copies, so that no model retypes them.",
    ),
    "ignored_error": FindingKind(
        "a tool error that was ignored",
        "Retry, fall back or fail in code, and mark the result as degraded.",
    ),
    "unbacked_claim": FindingKind(
        "a claim that no tool result backs",
        "Write confirmations from the tool's result, and refuse an answer that lacks one.",
    ),
    "stopped_at_cap": FindingKind(
        "a stop at a cap in place of a finish",
        "Treat the cap as a failure with a fallback, and find out why the work does not finish.",
    ),
    "unusable_trace": FindingKind(
        "a trace that does not show who called what",
        "Pass the trace context across threads, queues and services, and flush before exit.",
    ),
}


class OwnFinding(Struct, frozen=True):
    """The user's. It is a function of the run, or else the steps that fit all that is given here."""

    function: Text | None = None
    tool: Text | None = None
    agent: Text | None = None
    pattern: Text | None = None
    without: Text | None = None
    more_than: Annotated[int, Meta(ge=0)] = 0
    control: str = ""

    def __post_init__(self) -> None:
        described = self.tool or self.agent or self.pattern or self.without or self.more_than
        if self.function and described:
            raise ValueError("'function' goes with 'control' alone")
        if not (self.function or self.tool or self.agent or self.pattern):
            raise ValueError("a finding needs 'function', 'tool', 'agent' or 'pattern'")


class FindingSettings(Struct, frozen=True):
    off: list[Text] = []
    writes: dict[str, str | list[str] | bool] = {}
    """By tool: the arguments that name the record; true to infer them, and false for a tool that writes nothing."""
    fan_out: Annotated[int, Meta(ge=2)] = 20
    estimate_usd: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    own: dict[Annotated[str, Meta(pattern=r"^[A-Za-z][\w-]{0,59}$")], OwnFinding] = {}

    def __post_init__(self) -> None:
        if taken := [name for name in self.own if name in CATALOGUE]:
            raise ValueError(f"{taken[0]!r} is built in; give your finding another name")

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in (*CATALOGUE, *self.own) if kind not in self.off]


def known_kind(kind: str, known: Collection[str], place: object) -> str:
    spelt = {each.lower().replace("-", "_"): each for each in known}
    if found := spelt.get(kind.strip().lower().replace("-", "_").replace(" ", "_")):
        return found
    close = get_close_matches(kind.lower(), list(known), n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"There are {', '.join(known)}."
    raise InputError(place, f"no finding that is switched on is named {kind!r:.60}", remedy)
