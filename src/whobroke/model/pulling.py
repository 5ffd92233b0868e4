"""Defines how far the pulling from another tool has come. A store holds these, so new fields need defaults."""

from typing import Final, Literal

from msgspec import Struct, field

from whobroke.model.clock import MINUTE
from whobroke.model.errors import Skipped

PULLED: Final = "whobroke.pulled"
"""The attribute that marks a span as another tool's rendering of it."""
BEHIND_AFTER: Final = 15 * MINUTE


class Window(Struct):
    part: Literal["spans", "lead-in", "scores"]
    """A lead-in completes the runs that began just before the time that was asked for."""
    low: int
    high: int
    cursor: str | None = None


class SourceState(Struct):
    title: str
    link: str = ""
    since: int = 0
    """From when on it has been asked for, or 0 before the first pull."""
    todo: list[Window] = []
    looked: dict[str, int] = {}
    """When each kind of look was last planned."""
    reached: int = 0
    """All that the tool had by then has been fetched."""
    trying_since: int = 0
    """If it is followed: when the round began that has yet to end."""
    tried: int = 0
    problem: str | None = None
    refused: bool = False
    """The problem is one that waiting will not mend."""

    def is_behind(self, now: int) -> bool:
        """A follower that has been stopped is not behind."""
        followed = self.trying_since and now - self.tried < 5 * BEHIND_AFTER
        return bool(followed and (self.refused or now - self.trying_since > BEHIND_AFTER))


class Pulled(Struct, kw_only=True):
    schema_version: int = 1
    source: str = ""
    spans: int = 0
    records: int = 0
    """Scores, and what a tool keeps about a trace apart from its spans."""
    already_there: int = 0
    """Those that had been fetched before, and spans that have only been updated."""
    skipped: Skipped = field(default_factory=Skipped)
