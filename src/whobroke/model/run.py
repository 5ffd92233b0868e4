"""Defines a run, which is one job as its user saw it. Nothing here depends on how it was recorded."""

import re
from typing import Any, Final, Literal, NamedTuple

from msgspec import Struct

from whobroke.model.findings import Finding
from whobroke.model.limits import Intervention

_QUESTION: Final = re.compile(r"(?:user_?)?(?:question|query|input|prompt|message|request|task)", re.IGNORECASE)
_ANSWER: Final = re.compile(r"(?:final_?)?(?:answer|output|response|reply|result|report)", re.IGNORECASE)


class _Terms(Struct, gc=False, kw_only=True):
    """What changes the price of a call's tokens."""

    cache_write_1h: int | None = None
    """The part of `cache_write` that is kept for an hour, and costs more."""
    tier: str | None = None
    """The service tier, such as "flex" or "priority", unless it is the standard one."""


class Usage(_Terms, gc=False):
    """Tokens as invoiced: `input` includes both cache counts, and `output` includes reasoning."""

    input: int | None
    output: int | None
    cache_read: int | None = None
    cache_write: int | None = None


class ToolRequest(NamedTuple):
    id: str | None
    name: str
    arguments: Any


class Message(NamedTuple):
    role: str
    text: str
    requests: tuple[ToolRequest, ...] = ()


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
    reply: Message | None = None
    """What a model said, and the tools that it asked for. None if that was not recorded."""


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
    comment: str | None = None
    """A person's remark, or a judge's reason."""
    by: str | None = None
    """The person who gave it."""
    judge: str | None = None
    """The id of the judge, if one of whobroke's own gave it."""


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

    @property
    def question(self) -> str | None:
        """What was asked, as plain text. `input` is the same as the application gave it, perhaps among other fields."""
        return _words_in(self.input, _QUESTION)

    @property
    def answer(self) -> str | None:
        """What was answered, as plain text. None if `output` is unknown, or is data with no answer in words."""
        return _words_in(self.output, _ANSWER)

    def drop_payloads(self) -> None:
        """Forget all that was said. An output that was recorded stays known as such."""
        self.input, self.output = None, None if self.output is None else ""
        for turn in self.turns:
            turn.input, turn.output, turn.earlier = None, None if turn.output is None else "", ()
        for call in self.calls:
            call.arguments = call.result = call.reply = None
        for handoff in self.handoffs:
            handoff.payload = None
        for score in self.scores:
            score.comment = None

    def agent_of(self, call: Call) -> str | None:
        return self.turns[call.turn].agent if call.turn >= 0 else None

    def label(self, name: str) -> str | None:
        """What `--where` compares: a built-in property, or else one of the run's attributes."""
        if name in ("workflow", "environment", "version", "status", "conversation"):
            value: str | None = getattr(self, name)
            if value is not None:
                return value
        return self.labels.get(name) or self.attributes.get(name.removeprefix("app."))


def _words_in(payload: Any, name: re.Pattern[str]) -> str | None:
    """Of an object: the field that is named for it, or else the newest message, or else the only text."""
    if type(payload) is not dict:
        return str(payload) if isinstance(payload, str | int | float) else None
    texts = {str(key): value for key, value in payload.items() if type(value) is str and value}
    named = next((text for key, text in texts.items() if name.fullmatch(key)), texts.get("messages"))
    return named or (next(iter(texts.values())) if len(texts) == 1 else None)
