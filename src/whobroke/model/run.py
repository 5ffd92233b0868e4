"""A run: one job as its user saw it. Nothing here depends on how it was recorded."""

from typing import Any, Literal

from msgspec import Struct

from whobroke.model.findings import Finding
from whobroke.model.limits import Intervention


class Usage(Struct, gc=False):
    """Tokens as invoiced: `input` includes both cache counts, and `output` includes reasoning."""

    input: int | None
    output: int | None
    cache_read: int | None = None
    cache_write: int | None = None


class Call(Struct, gc=False):
    """One request to a model or a tool."""

    kind: Literal["model", "tool"]
    name: str
    turn: int
    """The caller's index in `Run.turns`, or -1 if no agent made the call."""
    start: int
    end: int
    error: str | None = None
    retry: bool = False
    usage: Usage | None = None
    reported_cost: float | None = None
    provider: str | None = None
    served_by: str | None = None
    """The model that answered, where it is named apart from the one that was asked for."""
    finish: Literal["cut_off", "refused"] | None = None
    arguments: Any = None
    result: Any = None
    inferred: bool = False
    """No span shows this call: it stands for usage that only the agent's span reported."""


class Setup(Struct, gc=False):
    """How an agent was configured in one turn."""

    version: str | None = None
    prompt: str | None = None
    parameters: dict[str, Any] | None = None
    tools: dict[str, str] | None = None
    """A digest of each tool's definition, by name."""


class Turn(Struct, gc=False):
    """One stretch of work by one agent. A payload of None is unknown; an empty one is "" or {}."""

    agent: str
    start: int
    end: int
    parent: int = -1
    """The index of the turn that delegated to this one, or -1."""
    error: str | None = None
    input: Any = None
    output: Any = None
    setup: Setup | None = None
    earlier: tuple[Any, ...] = ()
    """Where the agent was given the same input several times in a row, what it gave before `output`."""
    reads: tuple[str, ...] = ()
    """The fields of its input that it asked for, if it recorded them. "" says that it did."""


class Handoff(Struct, gc=False):
    """Work passing between two turns, given by their indexes in `Run.turns`."""

    sender: int
    receiver: int
    kind: Literal["pass", "delegate", "return"]
    payload: Any = None
    fields: dict[str, str] | None = None
    """For each field of the payload, the agent that last wrote it."""


class Score(Struct, gc=False):
    name: str
    value: float | None
    time: int
    agent: str | None = None
    label: str | None = None


class Run(Struct, gc=False, kw_only=True):
    id: str
    workflow: str
    start: int
    end: int
    turns: list[Turn]
    calls: list[Call]
    handoffs: list[Handoff]
    agents: list[str]
    """The order of work, with consecutive repeats merged."""
    status: Literal["ok", "error", "paused"] = "ok"
    error: str | None = None
    trace_ids: tuple[str, ...] = ()
    environment: str | None = None
    version: str | None = None
    conversation: str | None = None
    conversation_turn: int = 1
    labels: dict[str, str] = {}
    attributes: dict[str, str] = {}
    """The application's own attributes, ids included."""
    facts: dict[str, str] = {}
    """Values that the application planted, to be followed through the hand-offs."""
    scores: list[Score] = []
    input: Any = None
    input_size: int | None = None
    """Characters that entered the run, any chat history included."""
    output: Any = None
    spans: int = 0
    gaps: tuple[str, ...] = ()
    """What is missing from, or wrong with, the recording."""
    recognised: frozenset[tuple[str, str]] = frozenset()
    """Pairs such as ("dialect", "OpenInference"), for `doctor`."""
    findings: list[Finding] | None = None
    """None until they have been looked for."""
    guards: tuple[Intervention, ...] = ()
    """What guards and fallbacks did, in order."""

    @property
    def workflow_key(self) -> str:
        """Each environment has its own baseline."""
        return f"{self.workflow} ({self.environment})" if self.environment else self.workflow

    def agent_of(self, call: Call) -> str | None:
        return self.turns[call.turn].agent if call.turn >= 0 else None

    def label(self, name: str) -> str | None:
        """What `--where` compares: a built-in property, or else one of the run's attributes."""
        if name in ("workflow", "environment", "version", "status", "conversation"):
            value: str | None = getattr(self, name)
            if value is not None:
                return value
        return self.labels.get(name) or self.attributes.get(name.removeprefix("app."))
