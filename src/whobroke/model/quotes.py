"""Real inputs and outputs, as evidence that a person can check."""

from msgspec import Struct


class Quote(Struct):
    run: str
    input: str
    output: str
    input_marks: list[str] = []
    output_marks: list[str] = []
    """The words of each that matter."""


class Quotes(Struct):
    metric: str
    finding: str
    """What they show, in a sentence."""
    since: list[Quote]
    before: list[Quote]
    runs: list[str]
    """The latest of the runs that show the same, by their ids."""
    count: int
    """How many there are in all, among those that were sampled."""
    link: str | None = None
    """A page that lists them."""
