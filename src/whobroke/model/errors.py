"""Defines the errors in input, in words that a user can act on."""

from dataclasses import dataclass, field


class InputError(Exception):
    """Input that cannot be used. It names the place, the cause and the remedy."""

    def __init__(self, place: object, cause: str, remedy: str) -> None:
        super().__init__(f"{place}: {cause}\n  {remedy}")
        self.place, self.cause, self.remedy = str(place), cause, remedy

    def __reduce__(self) -> tuple[object, ...]:
        """It comes back from other processes as it was."""
        return InputError, (self.place, self.cause, self.remedy)


@dataclass
class Skipped:
    """A count of the lines, spans and files that were left out, with the first few reasons."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, place: str, cause: str) -> None:
        self.count += 1
        if len(self.examples) < 10:
            self.examples.append(f"{place}: {cause}"[:400])

    def merge(self, later: "Skipped") -> None:
        self.count, self.examples = self.count + later.count, (self.examples + later.examples)[:10]
