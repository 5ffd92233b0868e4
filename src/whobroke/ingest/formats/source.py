"""Keeps the limits that every reader has, and the place in the file that it has reached."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final, TypeVar

from whobroke.model.clock import LATEST
from whobroke.model.errors import InputError, Skipped
from whobroke.model.telemetry import Span, Telemetry

MAX_DOCUMENT: Final = 256 * 2**20
MAX_VALUE_DEPTH: Final = 64
MAX_SCOPE: Final = 200
"""Characters of a scope's name, which is sent once and then held by every span."""
T = TypeVar("T")


class NotTracesError(InputError):
    """An empty or foreign file. Inside a folder it is passed over; named by itself it is an error."""


@dataclass
class Source:
    name: str
    skipped: Skipped = field(default_factory=Skipped)
    line: int = 0
    size: int = 0
    """Bytes decoded so far, after decompression."""
    formats: set[str] = field(default_factory=set)

    @property
    def place(self) -> str:
        return f"{self.name}:{self.line}" if self.line else f"{self.name}, byte {self.size}"

    def skip(self, cause: str) -> None:
        self.skipped.add(self.place, cause)

    def too_large(self) -> InputError:
        return InputError(
            self.place,
            f"one document is larger than {MAX_DOCUMENT >> 20} MiB",
            "Export smaller batches, one to a line (JSON Lines). The file itself may be of any size.",
        )

    def each(self, rows: Iterable[T], read: Callable[[T], Iterable[Telemetry]]) -> Iterator[Telemetry]:
        """Read each row, so that a malformed one costs only itself."""
        for row in rows:
            try:
                yield from list(read(row))
            except KeyError as error:
                self.skip(f"a record has no {error}")
            except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
                self.skip(f"a malformed record ({error})")


def checked(span: Span) -> Span:
    """Refuse a span from a loosely typed export that could not be placed in a run."""
    if not (span.trace_id and span.span_id):
        raise ValueError("a span has no trace id or no span id")
    if not (0 < span.start <= LATEST and 0 <= span.end <= LATEST):
        raise ValueError("a span has no valid start or end time")
    if not (isinstance(span.attributes, dict) and isinstance(span.resource, dict)):
        raise ValueError("a span's attributes are not an object")
    return span


def first(row: dict[str, Any], *keys: str) -> Any:
    """The value under the first spelling that the row has."""
    return next((row[key] for key in keys if row.get(key) is not None), None)
