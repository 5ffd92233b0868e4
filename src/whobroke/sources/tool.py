"""Defines what a tool that holds traces must offer, so that they can be pulled."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Protocol
from urllib.parse import quote

from cachetools import LRUCache

from whobroke.ingest.formats.source import Source
from whobroke.model.clock import to_datetime
from whobroke.model.pulling import Window
from whobroke.model.telemetry import Span, Telemetry
from whobroke.model.text import listing
from whobroke.sources.client import Client, RefusalError


class Page(NamedTuple):
    items: list[Telemetry]
    next: str | None
    """The cursor of the window's next page. It is stored, so it must hold all that is needed to go on."""
    ids: dict[str, str] = {}  # noqa: RUF012
    """For each trace id here, the one that the tool's own links need."""


class Held(Protocol):
    """What has been pulled from this project so far."""

    def spans(self, low: int, high: int, after: str, most: int) -> tuple[dict[str, list[str]], str | None]:
        """The span ids of about `most` spans, by trace, for traces that start in this time; and where to go on."""

    def own_ids(self, foreign: list[str]) -> dict[str, str]:
        """The trace ids under which the tool's traces are stored."""


class Tool(ABC):
    """Making one only reads the environment. `connect` makes the first request."""

    name: ClassVar[str]
    client: Client
    project: str = ""
    """As people know it."""
    project_id: str = ""
    link: str = ""
    """The address of a trace in the tool, with `{trace_id}` in it."""

    @abstractmethod
    def connect(self) -> None:
        """Find the project."""

    @abstractmethod
    def spans(self, window: Window, source: Source) -> Page:
        """Of those that start in the window."""

    @abstractmethod
    def scores(self, window: Window, source: Source, held: Held) -> Page:
        """Of those that were given in the window, or else of the traces that start in it."""

    def no_project(self, noun: str, known: Iterable[str], variable: str) -> RefusalError:
        names = sorted(known)
        there = f"There are: {listing(names, 12)}. " if names else ""
        cause = f"there is no {noun} {self.project!r}"
        return RefusalError(self.client.place, cause, f"{there}Give one with --project or {variable}.")


class Conversations:
    """A score of a whole conversation is given to one run: the last turn that had begun when the score was made."""

    def __init__(self, turns: Callable[[str, int], Iterable[tuple[int, str]]]) -> None:
        """Given a conversation and a time, `turns` asks the tool for the start and trace id of its turns until then."""
        self._turns = turns
        # Scores are read again and again for two weeks, in case they were edited.
        self._found: LRUCache[tuple[str, int], str] = LRUCache(50_000)

    def scored_turn(self, conversation: str, scored_at: int, source: Source) -> str | None:
        """The tool's id of that trace. If there is none, the score is counted as skipped."""
        if found := self._found.get((conversation, scored_at)):
            return found
        cause = "the conversation has no earlier run"
        try:
            turns = [turn for turn in self._turns(conversation, scored_at) if turn[0] <= scored_at]
        except RefusalError as error:
            turns, cause = [], error.cause
        if not turns:
            source.skip(f"a score of the conversation {conversation!r:.80} cannot be given to a run: {cause}")
            return None
        return self._found.setdefault((conversation, scored_at), max(turns)[1])


def spans_page(
    rows: Iterable[Any], read: Callable[[Any], Iterable[Telemetry]], id_of: Callable[[Any], str], source: Source
) -> tuple[list[Telemetry], dict[str, str]]:
    """The rows' telemetry, and the tool's id of each trace."""
    ids: dict[str, str] = {}

    def noted(row: Any) -> list[Telemetry]:
        items = list(read(row))
        ids.update({item.trace_id: str(id_of(row)) for item in items if type(item) is Span})
        return items

    return list(source.each(rows, noted)), ids


def moment(time: int) -> str:
    """To the millisecond, which every tool reads. Windows that meet round alike."""
    return to_datetime(time).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def segment(text: object) -> str:
    return quote(str(text), safe="")
