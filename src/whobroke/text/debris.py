"""Finds what machines leave in text by mistake. None of it belongs to one language."""

import re
from collections.abc import Hashable, Sequence
from typing import Final

_DEBRIS: Final = re.compile(
    r"\{\{ ?[\w.| ]{1,40}\}\}|\{%.{1,40}%\}|\{(?<![\w}\\^]\{)[^\W\d][\w.]{2,40}\}"  # Templates that were not filled in.
    r"|%(?<![\w%]%)(?:\(\w{1,40}\))?[sd]\b|\[[A-Z]{2,20}(?:[ _][A-Z]{1,20}){1,4}\](?!\()|<<\w{2,40}>>|<[A-Z_]{4,40}>"
    r"|<[|\uff5c][^<>\s]{1,40}[|\uff5c]>|\[/?INST\]"  # A model's own tokens.
    r"|</?(?:s|unk|pad|eos|think|thinking|tool_call|function_call)>"
    r"|\[object Object\]|<[\w.]{1,80} object at 0x|Traceback \(most recent|\\u[0-9a-f]{4}|&(?:amp|quot|#x?\d\d);"
    r"|\ufffd|â€"  # Text that was decoded with the wrong encoding.
    # Each choice begins with one fixed character, since the search is then several times faster.
    + "".join(rf"|{lead}[\x80-\xbf]" for lead in "ÃÐÑØÙ")
    + "".join(rf"|{lead}[\x80-\xbf]{{2}}" for lead in "ãäåæçèé")
)
_NULL: Final = re.compile(r"(?<=[\w,][ ]|[ ][$€£¥#])(?:undefined|NaN|null|None(?= ?[.,!%]))\b")
_CODE: Final = re.compile(r"```.*?(?:```|$)|`[^`\n]{1,200}`", re.DOTALL)
_STUCK: Final = 0.4
"""A text is stuck in a loop if no more than this share of its last runs of three words are different."""


def debris_in(text: str, *, is_prose: bool) -> list[str]:
    """Code is left out, since it may hold anything."""
    found = _DEBRIS.findall(text)
    if is_prose and ("null" in text or "None" in text or "NaN" in text or "undefined" in text):
        found += _NULL.findall(text)
    return [each for each in found if each in _CODE.sub("", text)] if found and "`" in text else found


def is_stuck(words: Sequence[Hashable]) -> bool:
    """Whether it ends by saying the same few words again and again."""
    last = words[-40:]
    return len(last) >= max(12, 2 * len(set(last))) and len(
        set(zip(last, last[1:], last[2:], strict=False))
    ) <= _STUCK * len(last)
