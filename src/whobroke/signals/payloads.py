"""Turns a payload's shape and verdicts into numbers."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Final

from whobroke.contracts.contract import filled as filled

MAX_FIELDS: Final = 40
MAX_DEPTH: Final = 3
_TYPES: Final = {dict: "object", list: "list", str: "text", bool: "flag", int: "number", float: "number"}
_REFUSAL: Final = re.compile(
    r"(?:sorry|apolog\w+|unfortunately).{0,30}\b(?:can.?t|cannot|unable|not able)\b"
    r"|\bI(?: a|.)m (?:unable|not able) to|\bI (?:can.?t|cannot|won.t) (?:help|assist|provide|answer|comply|do that)",
    re.IGNORECASE,
)
_ERROR_TEXT: Final = re.compile(r"\s*(?:\w*(?:error|exception)\s*:|traceback \(most|failed to\b)", re.IGNORECASE)
_GOOD: Final = r"approved?|pass(?:ed)?|valid|success(?:ful)?|ok|correct|verified|grounded|accept(?:ed)?|resolved"
_BAD: Final = r"fail(?:ed|ure)?|error|reject(?:ed)?|invalid|escalated?|fallback|revis(?:e|ion)|retry|incorrect"
_WORD: Final = re.compile(rf"(?:is_|has_|was_|needs?_)?(?:({_GOOD})|({_BAD}))", re.IGNORECASE)
_RESULTS: Final = ("results", "documents", "docs", "hits", "matches", "passages", "chunks", "items", "rows", "value")
_JUDGING: Final = re.compile(r"verdict|status|decision|outcome|result|grade|review", re.IGNORECASE)


@dataclass(slots=True)
class Shape:
    """Each part is by a field's path, such as `hotels[].city`. Types and values have `=` and themselves after it."""

    types: dict[str, float] = field(default_factory=dict)
    filled: dict[str, float] = field(default_factory=dict)
    sizes: dict[str, float] = field(default_factory=dict)
    values: dict[str, float] = field(default_factory=dict)
    verdicts: dict[str, float] = field(default_factory=dict)


def shape_of(payload: Any, *, verdicts: bool = False) -> Shape:
    """With `verdicts`, a field such as `approved: false` is read as one, and not as a value."""
    _describe(payload, shape := Shape(), "", verdicts)
    return shape


def _describe(payload: Any, shape: Shape, path: str, verdicts: bool) -> None:
    form = type(payload)
    shape.types[f"{path}={_TYPES.get(form, 'other')}"] = 1
    if form is str or form is list:
        shape.sizes[path] = len(payload)
        if len(payload) > 24 if form is str else not payload or type(payload[0]) is not dict:
            return
    if form is bool or (form is str and payload.count(" ") < 2):
        shown = str(payload).lower()
        if verdicts and (bad := unfavourable(path, shown)) is not None:
            shape.verdicts[path or "answer"] = bad
        else:
            shape.values[f"{path}={shown}"] = 1
    elif path.count(".") < MAX_DEPTH - 1:
        if form is list:
            # A field of the items counts as filled only if all of the first few have it.
            others = [item for item in payload[1:8] if type(item) is dict]
            payload = {k: v for k, v in payload[0].items() if all(filled(item.get(k)) for item in others)}
            form, path = dict, path + "[]"
        if form is dict:
            for name in list(payload)[:MAX_FIELDS]:
                if filled(value := payload[name]):
                    inner = f"{path}.{field_name(name)}" if path else field_name(name)
                    shape.filled[inner] = 1
                    _describe(value, shape, inner, verdicts)


def type_in_words(name: str) -> str:
    return name if name in ("text", "other") else f"an {name}" if name == "object" else f"a {name}"


@lru_cache(maxsize=4096)
def field_name(name: object) -> str:
    """A key as one step of a path, without the characters that paths use."""
    return re.sub(r"[.=]", "_", str(name)[:60]) or "_"


@lru_cache(maxsize=4096)
def unfavourable(path: str, value: str) -> float | None:
    """Whether the field is the system's own verdict, by its name and value; and if so, whether it is bad."""
    name = path.rpartition(".")[2]
    if value in ("true", "false", "yes", "no"):
        word = _WORD.fullmatch(name) or _WORD.fullmatch(name.rpartition("_")[2])
        return float(bool(word[2]) == (value in ("true", "yes"))) if word else None
    word = _WORD.fullmatch(value) if not name or _JUDGING.search(name) else None
    return float(bool(word[2])) if word else None


def is_refusal(payload: Any) -> bool:
    if type(payload) is dict:
        return any(type(value) is str and is_refusal(value) for value in list(payload.values())[:MAX_FIELDS])
    if type(payload) is not str:
        return False
    start = payload[:120].lower()
    return ("can" in start or "able" in start or "won" in start) and _REFUSAL.search(start) is not None


def is_error_text(result: object) -> bool:
    """Many tools report a failure as an ordinary result."""
    return type(result) is str and _ERROR_TEXT.match(result, 0, 80) is not None


def is_empty(payload: Any) -> bool:
    if type(payload) is dict:
        return not any(map(filled, payload.values()))
    return not filled(payload.strip() if type(payload) is str else payload)


def results_in(result: Any) -> int | None:
    """How many things a tool found, if it returns a list, bare or under a name such as `hits`."""
    if type(result) is dict:
        return next((len(found) for name in _RESULTS if type(found := result.get(name)) is list), None)
    return len(result) if type(result) is list else None
