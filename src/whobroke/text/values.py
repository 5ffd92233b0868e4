"""Finds the numbers, dates, times, ids and addresses in text, and looks for them in another in any spelling."""

import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import lru_cache
from itertools import accumulate, islice, product
from math import log10
from string import ascii_lowercase
from typing import Final, Literal, Self

from msgspec import Struct

from whobroke.text.words import normal

_DIGITS: Final = re.compile(
    r"[0-9](?:[0-9]{0,2}(?: [0-9]{3}(?![0-9]))+(?:[.,][0-9]+)?|[0-9a-z]{0,63}(?:[.,:/_'-][0-9][0-9a-z]{0,63}){0,8})"
)
_NUMBER: Final = re.compile(
    r"((?:[1-9][0-9]{0,17}|0(?![0-9]))(?:[ ,.'][0-9]{2,3}(?=[ ,.'][0-9])){0,6})([ ,.'][0-9]{1,18})?[a-z]*"
)
_DATE: Final = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?)(?:t.*)?|(\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2})")
_TIME: Final = re.compile(r"(\d\d?):(\d\d)(?::.*|[a-z]*)")
_ADDRESS: Final = re.compile(r"(?<![a-z0-9._+-])[a-z0-9._+-]{1,64}@[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63}){1,8}")
_PREFIX: Final = re.compile(r"[a-z]{1,12}[-_]?$")
_ONLY_DIGITS: Final = bytes(byte if 48 <= byte <= 57 else 32 for byte in range(256))
_POWERS: Final = frozenset({0, 2, 3, 4, 6, 8, 9})
"""Of ten, between two units of one amount: cents and per cents, thousands, millions, and the Chinese 万 and 亿."""
_IN_A_PREFIX: Final = frozenset(ascii_lowercase + "-_")
_OTHER_DIGITS: Final = "".join(filter(str.isdecimal, map(chr, range(0x660, 0x2000))))
_UNUSUAL: Final = f"[\xa0\u2000-\u200a\u202f\u3000\uff01-\uff5e\u066b\u066c{_OTHER_DIGITS}]"
_UNUSUAL_RUN: Final = re.compile(f"{_UNUSUAL}{_UNUSUAL}*")  # It is searched for several times faster than with a +.
FIRST_VALUES: Final = 16
_MOST_VALUES: Final = 300
_MOST_TERMS: Final = 12


class Value(Struct, frozen=True, gc=False):
    kind: Literal["number", "id", "date", "time", "address"]
    text: str
    """As it stands in the text, once that is `normal`."""
    shape: str
    """Values of one shape could stand in for each other."""
    parts: tuple[bytes, ...] = ()
    """Its runs of digits, without the zeros in front."""
    amount: float = 0.0
    step: float = 0.0
    """What one more in its last significant digit adds to the `amount`."""


def with_normal_values(text: str) -> str:
    """Like `normal`, but only for the characters that values are made of, which is much quicker on a long text."""
    if text.isascii():
        return text.lower()
    return _UNUSUAL_RUN.sub(lambda found: normal(found[0]), text).encode(errors="replace").lower().decode()


def values_in(text: str) -> Iterator[tuple[Value, int]]:
    """Each with the place where it ends. `text` must be `normal`. Addresses come first, and the others in order."""
    if "@" in text:
        yield from ((Value("address", found[0], "address"), found.end()) for found in _ADDRESS.finditer(text))
        text = _ADDRESS.sub(lambda found: " " * len(found[0]), text)
    for found in _DIGITS.finditer(text):
        start, end = found.span()
        if text[start - 1 : start] in _IN_A_PREFIX and (prefix := _PREFIX.search(text, max(0, start - 13), start)):
            start = prefix.start()
        yield (value := _parsed(text[start:end])), start + len(value.text)


@lru_cache(maxsize=2**14)
def _parsed(text: str) -> Value:
    if text.isdecimal() and text[0] != "0" and len(text) < 19:
        shape = "9" * min(len(text), 7) if len(text) > 3 else "number"
        return Value("number", text, shape, (text.encode(),), float(text), _step(text))
    if date := _DATE.fullmatch(text):
        return Value("date", text := date[1] or date[2], "date", _parts(text))
    if not (number := _NUMBER.fullmatch(text)):
        if _TIME.fullmatch(text):
            return Value("time", text, "time", _parts(text))
        return Value("id", text, f"id {text[: len(text) - len(text.lstrip(ascii_lowercase))][:4]}", _parts(text))
    # Three digits after the only kind of separator are thousands, in whichever country.
    whole, last = number[1], number[2] or ""
    digits, parts = "".join(filter(str.isdecimal, whole)), _parts(text := whole + last)
    if last and (len(last) != 4 or whole == "0" or (digits != whole and last[0] not in whole)):
        return Value("number", text, "number", parts, float(f"{digits}.{last[1:]}"), 10.0 ** (1 - len(last)))
    return Value("number", text, "number", parts, float(digits := digits + last[1:]), _step(digits))


def _step(digits: str) -> float:
    return float(10 ** min(len(digits) - len(digits.rstrip("0")), max(0, len(digits) - 2)))


def digit_runs(text: str) -> list[bytes]:
    return text.encode(errors="replace").translate(_ONLY_DIGITS).split()


def _parts(text: str) -> tuple[bytes, ...]:
    return tuple([run.lstrip(b"0") for run in digit_runs(text)])


class Source:
    """A text in which values are looked for. Most are found at a glance, so the rest is worked out only on demand."""

    __slots__ = ("_held", "_runs", "_unread", "ends", "text", "values")

    def __init__(self, text: str) -> None:
        self.text = with_normal_values(text)
        self._unread: Iterable[tuple[Value, int]] = values_in(self.text)
        first = list(islice(self._unread, FIRST_VALUES))
        self.values, self.ends = [value for value, _ in first], [end for _, end in first]
        """The first few, and where each ends."""
        self._held = {value.text: True for value in self.values}
        self._runs: set[bytes] | None = None

    def afresh(self) -> Self:
        """A copy that shares what has been read, and that one thread can use while another uses this."""
        self._all()
        made = copy(self)
        made._held = dict(self._held)
        return made

    def holds(self, value: Value) -> bool:
        """Allowing for rounding, other units, other orders of a date, and an id of which only the end is shown."""
        if (held := self._held.get(value.text)) is None:
            held = self._held[value.text] = bool(self.values) and self._search(value)
        return held

    def _search(self, value: Value) -> bool:
        kind, text, parts = value.kind, value.text, value.parts
        if kind == "address" or (kind != "number" and text in self.text):
            return text in self.text
        if (runs := self._runs) is None:
            runs = self._runs = {run.lstrip(b"0") for run in set(digit_runs(self.text))}
        if kind == "time":
            hour = int(parts[0] or 0) % 12
            return (not parts[1] or parts[1] in runs) and not runs.isdisjoint((b"%d" % hour, b"%d" % (hour + 12)))
        if kind == "date":
            return self._holds_date(text, parts)
        if runs.issuperset(parts) and (len(parts) == 1 or kind == "id" or text in self.text or len(parts[-1]) == 3):
            return True
        has_an_end = len(last := parts[-1]) >= 4 and text[-4:].isdecimal()
        if has_an_end and (last[-4:] in runs or (len(last) == 4 and any(r.endswith(last) for r in runs if len(r) > 5))):
            return True
        if kind == "number":
            for other in self._all():
                if other.amount and same_amount(value, other):
                    return True
        return False

    def _all(self) -> list[Value]:
        if len(self.values) < FIRST_VALUES:
            return self.values
        if not isinstance(self._unread, list):
            self._unread = list(islice(self._unread, _MOST_VALUES))
        return [*self.values, *(value for value, _ in self._unread)]

    def _holds_date(self, text: str, parts: tuple[bytes, ...]) -> bool:
        """A month may be a name in any language, so a date in words is known by its day."""
        year_first, values, own = text[:4].isdecimal(), self._all(), {part[-2:] for part in parts}
        for other in (each for each in values if each.kind == "date" and {part[-2:] for part in each.parts} == own):
            if other.parts == parts or not (year_first and other.text[:4].isdecimal()):
                return True
        days = {float(part or 0) for part in (parts[2:] if year_first else parts[:2])}
        return any(each.amount in days for each in values if each.kind == "number")


def lost_values(given: Source, passed: Source) -> tuple[list[Value], int]:
    """The first values of one text that another lacks, and how many were followed. A 5 or a v2 is too common."""
    followed = {each.text: each for each in given.values if len(each.text) > 1 + (each.kind == "id")}
    return [each for each in followed.values() if not passed.holds(each)], len(followed)


def same_amount(one: Value, other: Value) -> bool:
    """Whether one is the other, rounded or in another unit."""
    if one.amount == other.amount:
        return True
    if not (one.amount and other.amount) or abs(power := round(log10(one.amount / other.amount))) not in _POWERS:
        return False
    scale = 10.0**power
    step, gap = max(one.step, other.step * scale), abs(one.amount - other.amount * scale)
    if power and min(one.amount, other.amount) >= 1 and max(one.amount, other.amount) < 1000:
        return gap < step * 1e-6 and abs(power) == 2 and step < one.amount / 9
    return gap < step * 1e-6 or (gap <= step * 0.501 and step < one.amount / 9)


def can_be_worked_out(value: Value, amounts: Sequence[float]) -> bool:
    """As a sum of neighbours among the amounts, or in one step of arithmetic from two of them."""
    terms = [each for each in dict.fromkeys(amounts) if each][:_MOST_TERMS]
    low, high = value.amount - min(value.step, 1) * 0.501, value.amount + min(value.step, 1) * 0.501
    if any(low <= total <= high for at in range(len(terms)) for total in accumulate(terms[at:])):
        return True
    for a, b in product(terms, repeat=2):
        ratio, part = a / b, a * b / 100
        for result in (a + b, a - b, a * b, ratio, 100 * ratio, abs(100 * ratio - 100), part, a + part, a - part):
            if low <= result <= high:
                return True
    return False
