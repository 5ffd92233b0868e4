"""Changes to a system, and what people decided about incidents."""

from datetime import datetime
from typing import Literal

from msgspec import Struct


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


class Decisions(Struct, frozen=True):
    version: int = 1
    change: list[Announcement] = []
    accepted: list[Acceptance] = []
