"""Defines changes to a system, and what people decided about incidents."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from whobroke.model.clock import from_datetime

FixKind: TypeAlias = Literal["prompt", "code", "data", "config", "model"]


class Change(Struct, frozen=True):
    time: int
    component: str
    """Empty for a change to the whole workflow, such as a release."""
    component_kind: str
    kind: str
    """version, prompt, model, parameters, tools or data when seen in traces; otherwise as reported."""
    summary: str
    diff: tuple[str, ...] = ()
    known_at: int = 0
    """When enough had been seen to be sure of it, if that is later than `time`."""
    expect: tuple[str, ...] = ()
    """Metrics that this change was announced to move."""
    value: str = ""
    """The new version, model or setting."""


class Announcement(Struct, frozen=True, omit_defaults=True):
    at: datetime
    kind: Literal["deploy", "migration", "failed-job"]
    note: str
    component: str = ""
    workflow: str = ""
    expect: tuple[str, ...] = ()


class Acceptance(Struct, frozen=True):
    """From `since`, the level of these metrics is normal. `at` is the end of the data that the person saw."""

    incident: str
    workflow: str
    component: str
    since: datetime
    at: datetime
    metrics: tuple[str, ...]
    reason: str


class FixRecord(Struct, frozen=True, omit_defaults=True):
    """`culprit` and `since` find the incident again if late data has changed its id."""

    id: str
    incident: str
    workflow: str
    culprit: str
    since: datetime
    component: str
    kind: FixKind
    at: datetime
    note: str = ""
    expect: tuple[str, ...] = ()
    override: str = ""
    overridden: tuple[str, ...] = ()
    """What the gate had against it."""


class Rollback(Struct, frozen=True):
    fix: str
    at: datetime
    reason: str


class Attachment(Struct, frozen=True):
    """What a replay concluded about an incident."""

    incident: str
    workflow: str
    culprit: str
    since: datetime
    at: datetime
    summary: str
    record: str


class Hypothesis(Struct, frozen=True, omit_defaults=True):
    """A model's suggestion about one run, or else about an incident. It counts for nothing until it is accepted."""

    id: str
    model: str
    at: datetime
    component: str
    text: str
    test: str = ""
    run: str = ""
    step: int | None = None
    incident: str = ""
    workflow: str = ""
    culprit: str = ""
    since: datetime | None = None
    runs: tuple[str, ...] = ()
    """Those that it cites."""


class Opinion(Struct, frozen=True):
    """A person's, of a hypothesis. The latest holds."""

    hypothesis: str
    at: datetime
    accepted: bool
    reason: str


class JudgedShift(Struct, frozen=True):
    """A judge found a metric to be worse from `since` to `until` than it was from `start` to `since`."""

    workflow: str
    metric: tuple[str, str, str, str, str]
    start: datetime
    since: datetime
    until: datetime
    z: float


Decision: TypeAlias = Announcement | Acceptance | FixRecord | Rollback | Attachment | Hypothesis | Opinion | JudgedShift
TABLES: Final[dict[type, str]] = {
    Announcement: "change",
    Acceptance: "accepted",
    FixRecord: "fix",
    Rollback: "rollback",
    Attachment: "replay",
    Hypothesis: "hypothesis",
    Opinion: "opinion",
    JudgedShift: "judged",
}


class Decisions(Struct, frozen=True):
    version: int = 1
    change: list[Announcement] = []
    accepted: list[Acceptance] = []
    fix: list[FixRecord] = []
    rollback: list[Rollback] = []
    replay: list[Attachment] = []
    hypothesis: list[Hypothesis] = []
    opinion: list[Opinion] = []
    judged: list[JudgedShift] = []

    def __iter__(self) -> Iterator[Decision]:
        return (decision for table in TABLES.values() for decision in getattr(self, table))

    @classmethod
    def of(cls, decisions: Iterable[Decision]) -> "Decisions":
        """Each once."""
        found = cls()
        for decision in dict.fromkeys(decisions):
            getattr(found, TABLES[type(decision)]).append(decision)
        return found


def reported_changes(decisions: Decisions, workflow: str, components: Mapping[str, str]) -> list[Change]:
    """Those that concern this workflow: they name it or no workflow, and one of its components or none.

    `components` has the kind of each, by its name.
    """
    kinds = {**components, "": "workflow"}
    fixes = [
        Change(from_datetime(f.at), f.component, kinds[f.component], "fix", f"{f.kind} fix {f.id}", expect=f.expect)
        for f in decisions.fix
        if f.workflow == workflow and f.component in kinds
    ]
    return fixes + [
        Change(from_datetime(each.at), each.component, kinds[each.component], each.kind, each.note, expect=each.expect)
        for each in decisions.change
        if each.workflow in ("", workflow) and each.component in kinds
    ]
