"""Reads numbers and times as spreadsheets write them. A column is read as a whole, and nothing ambiguous is guessed."""

import re
from datetime import datetime
from typing import Final, NamedTuple

from whobroke.ingest.dialects.scores import label_value
from whobroke.ingest.jsontext import as_number
from whobroke.model.clock import from_datetime, parse_time
from whobroke.model.errors import InputError

_NOTHING: Final = frozenset({"", "-", "--", "n/a", "na", "#n/a", "nan", "null", "none", "\u2013", "\u2014"})
_DRESSING: Final = re.compile(r"[\s'\u2019$€£%]")
_COMMA_DECIMAL: Final = re.compile(r",(?:\d{1,2}|\d{4,})(?:e.*)?$|^[-+]?0?,|\.\d{3},", re.IGNORECASE)
_POINT_DECIMAL: Final = re.compile(r"\.(?:\d{1,2}|\d{4,})(?:e.*)?$|^[-+]?0?\.|,\d{3}[.,]", re.IGNORECASE)
_DAY_AND_MONTH: Final = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d\d")
_UNSCORED: Final = frozenset({"unscored", "not scored", "skip", "skipped", "?"})
_TRUTHS: Final = {  # A spreadsheet writes TRUE and FALSE in the language of its menus.
    **dict.fromkeys(("y", "t", "ok", "✓", "✔", "✅", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), 1.0),
    **dict.fromkeys(("n", "f", "✗", "✘", "❌", "falsch", "faux", "falso", "onwaar"), 0.0),
}


class Cell(NamedTuple):
    place: str
    text: str

    @property
    def is_word(self) -> bool:
        return self.text.lower() not in _NOTHING


def read_numbers(cells: list[Cell]) -> list[float | None]:
    """None for an empty cell, and for every cell of a column of words."""
    bare = [_DRESSING.sub("", cell.text).replace("\u2212", "-") for cell in cells]
    comma, point = (any(pattern.search(text) for text in bare) for pattern in (_COMMA_DECIMAL, _POINT_DECIMAL))
    numbers: list[float | None] = []
    for cell, text in zip(cells, bare, strict=True):
        if "," in text and comma == point and as_number(text.replace(",", "")) is not None:
            cause = f"{cell.text!r} may have a decimal comma or a thousands separator"
            raise InputError(cell.place, cause, "Write numbers with a decimal point and no thousands separator.")
        number = as_number(text.replace(".", "").replace(",", ".") if comma and not point else text.replace(",", ""))
        numbers.append(label_value(cell.text) if number is None else number / 100 if "%" in cell.text else number)
    unread = [cell for cell, number in zip(cells, numbers, strict=True) if number is None and cell.is_word]
    if unread and 2 * len(unread) <= sum(cell.is_word for cell in cells):
        raise InputError(unread[0].place, f"{unread[0].text!r} is not a number", "Correct it, or leave the cell empty.")
    return [None] * len(cells) if unread else numbers


def truth_value(cell: Cell) -> float | None:
    text = cell.text.lower().strip("'\ufe0f")
    if (number := as_number(text.replace(",", ".").removesuffix("%"))) is not None:
        return number / 100 if text.endswith("%") else number
    return _TRUTHS.get(text, label_value(text))


def is_blank(cell: Cell) -> bool:
    return not cell.is_word or cell.text.lower() in _UNSCORED


def read_truth(cell: Cell) -> bool | None:
    """A pass or a failure, or None for neither."""
    if is_blank(cell):
        return None
    if (value := truth_value(cell)) not in (0, 1):
        remedy = "Write 1 or 0, true or false, or pass or fail. A crash is 0; what was not scored is left empty."
        raise InputError(cell.place, f"{cell.text[:60]!r} is neither a pass nor a failure", remedy)
    return bool(value)


def read_times(cells: list[Cell]) -> list[int]:
    """0 for an empty cell. A time with no zone is UTC."""
    dates = [(cell, found) for cell in cells if (found := _DAY_AND_MONTH.match(cell.text))]
    day_first = any(int(found[1]) > 12 or found[2] == "." for _, found in dates)
    if day_first == any(int(found[3]) > 12 for _, found in dates):
        for cell, found in dates:
            if int(found[1]) != int(found[3]):
                cause = f"{cell.text!r} may have the day or the month first"
                raise InputError(cell.place, cause, "Write dates as 2030-01-31.")
    return [_time(cell, day_first) if cell.is_word else 0 for cell in cells]


def _time(cell: Cell, day_first: bool) -> int:
    from dateutil import parser

    try:
        try:
            return parse_time(cell.text)
        except ValueError:
            # dateutil fills in what is missing, so a year that it had to supply shows that this is no date.
            moment = parser.parse(
                cell.text, default=datetime(1, 1, 1), dayfirst=day_first and not cell.text[:4].isdigit()
            )
            if moment.year < 1971 or as_number(cell.text) is not None:
                raise
            return from_datetime(moment)
    except (ValueError, OverflowError):
        raise InputError(cell.place, f"{cell.text!r} is not a time", "Write times as 2030-01-31T14:00:00Z.") from None
