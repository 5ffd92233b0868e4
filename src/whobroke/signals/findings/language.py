"""Reads payloads as text, words, sentences and values. The cue words in this folder are English."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Final

from whobroke.model.path import Path, Step
from whobroke.model.text import shorten
from whobroke.text.values import digit_runs, values_in
from whobroke.text.words import normal, text_of
from whobroke.text.words import words as split

MAX_TEXT: Final = 20_000
"""Characters that are read of one payload: its start and its end."""
MAX_EVIDENCE: Final = 12
_MAX_LEAVES: Final = 2000
_MOST_SCANNED: Final = 10**7
_SENTENCE: Final = re.compile(r"(?<=[.!?])\s+|\s*(?:\n|\\n|<!--|-->)\s*")
_NAME_PARTS: Final = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


ENGLISH: Final = vocabulary("the and you your has have been is are was were for with this that of to it")
EMPTY_WORDS: Final = ENGLISH | vocabulary(
    """a about again all also am an any as at be but by can could d did do does from had he here how i if in into its
    just let ll m may me more my no not now on one or our please re s she should so some still t than thank thanks their
    them then there these they those up us ve we welcome what when where which who will would yes"""
)


def flat(payload: Any) -> str:
    """Data as one `key: value` line for each of its leaves."""
    if type(payload) is not str:
        lines: list[str] = []
        _leaves(payload, "", lines, 0)
        payload = "\n".join(lines)
    text: str = payload
    return text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT // 2]}\n{text[-MAX_TEXT // 2 :]}"


def _leaves(data: Any, key: str, lines: list[str], depth: int) -> None:
    if type(data) is dict or type(data) is list:
        for name, item in data.items() if type(data) is dict else ((key, each) for each in data):
            if type(item) is str:
                lines.append(f"{name}: {item}" if name else item)
            elif depth < 12:
                _leaves(item, name, lines, depth + 1)
            if len(lines) > _MAX_LEAVES:
                return
    elif data is not None:
        lines.append(f"{key}: {data}" if key else str(data))


def text(step: Step) -> str:
    if step.text is None:
        step.text = flat(step.content)
    return step.text


def words(step: Step) -> frozenset[str]:
    if step.words is None:
        step.words = frozenset(split(text(step)))
    return step.words


def _scanned(data: Any) -> str:
    return text_of(data, _MOST_SCANNED).replace("\\n", " ")


def said(path: Path) -> set[str]:
    """The ASCII words of all messages, read in one go. Most runs have no cue in them, and need no closer reading."""
    if path.said is None:
        path.said = set(split(_scanned([step.content for step in path.messages]).encode("ascii", "replace").decode()))
    return path.said


def digits(payload: Any) -> set[bytes]:
    """Each stretch of digits. This is much quicker than `values`."""
    return set(digit_runs(_scanned(payload)))


def sentences(prose: str) -> Iterator[str]:
    return (each[:600] for each in _SENTENCE.split(prose) if each)


@lru_cache(maxsize=2**14)
def stem(word: str) -> str:
    for ending in ("ing", "ed", "es", "s", "e"):
        if word.endswith(ending) and len(word) > len(ending) + 2:
            return word[: -len(ending)][:7]
    return word[:7]


def stems(some: Iterable[str]) -> set[str]:
    return {stem(word) for word in some if word not in EMPTY_WORDS}


def values(prose: str) -> list[str]:
    """Ids and dates as they are written, and amounts in one spelling."""
    lowered = normal(prose)
    written = prose if len(prose) == len(lowered) else lowered
    return [
        f"{value.amount:.15g}"
        if value.kind == "number" and not value.text.isdecimal()
        else written[end - len(value.text) : end]
        for value, end in values_in(lowered)
        if value.kind != "address"
    ]


def name_parts(name: str) -> list[str]:
    return [part.lower() for part in _NAME_PARTS.findall(name[:200])]


def quote(prose: str, width: int = 160) -> str:
    return f"“{shorten(' '.join(prose[: 4 * width].split()), width)}”"


def numbers(steps: Iterable[Step]) -> tuple[int, ...]:
    found = sorted({step.number for step in steps})
    return tuple(found if len(found) <= MAX_EVIDENCE else [*found[: MAX_EVIDENCE - 1], found[-1]])
