"""Defines the real inputs and outputs that an incident shows as evidence."""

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
