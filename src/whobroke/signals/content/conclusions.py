"""Reduces an answer to its conclusion, so that several agents' answers to one question can be compared."""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from whobroke.signals.content.texts import Text
from whobroke.text.values import Value, values_in
from whobroke.text.words import words

_SHORT_FIELD: Final = re.compile(r'"([^"\n]{1,40})" ?: ?(?:"([^"\n]{1,60})"|([\w.-]{1,30}))\s*[,}]')
_SHORT: Final = 4
"""An output of no more words than this is a conclusion as a whole."""


class Conclusion(NamedTuple):
    fields: dict[str, str]
    """The short fields of any JSON in the output."""
    last: list[Value]
    """Its last few values, the very last first. Those that only repeat the question are left out."""
    words: frozenset[int]
    """All of them, if it is short."""


def conclusion_of(output: Text, asked: Text) -> Conclusion:
    text = output.text[-4000:].lower()
    fields = {name: quoted or bare for name, quoted, bare in _SHORT_FIELD.findall(text)} if '"' in text else {}
    short = frozenset(output.in_order if len(output.in_order) <= _SHORT else ())
    return Conclusion(fields, [each for each in _values(text[-200:]) if not asked.holds(each)][:-4:-1], short)


def _values(text: str) -> list[Value]:
    return [value for value, _ in values_in(text)]


def disagrees(conclusions: Sequence[Conclusion], at: int) -> bool | None:
    """Whether this one has no other on its side. None if it cannot be compared with any."""
    verdicts = {_same(conclusions[at], other) for place, other in enumerate(conclusions) if place != at}
    return False if True in verdicts else True if False in verdicts else None


def _same(one: Conclusion, other: Conclusion) -> bool | None:
    # A fraction between 0 and 1 is how sure the agent is, and not what it concludes.
    shared = [name for name, value in one.fields.items() if name in other.fields and not value.startswith("0.")]
    if shared:
        return all(_same_field(one.fields[name], other.fields[name]) for name in shared)
    if one.last and other.last:
        pairs = [(one.last[0], each) for each in other.last] + [(each, other.last[0]) for each in one.last]
        return any(_same_value(*pair) for pair in pairs)
    return one.words == other.words if one.words and other.words else None


def _same_field(one: str, other: str) -> bool:
    ours, theirs = _values(one), _values(other)
    if ours and theirs:
        return any(_same_value(a, b) for a in ours for b in theirs)
    shorter, longer = sorted((set(words(one)), set(words(other))), key=len)
    return shorter <= longer


def _same_value(one: Value, other: Value) -> bool:
    if one.kind == other.kind == "number":
        return abs(one.amount - other.amount) < 0.501 * min(1.0, max(one.step, other.step))
    return one.text == other.text
