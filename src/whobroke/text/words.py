"""The one tokeniser."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, Final

_UNSPACED: Final = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese, which put no spaces between words."""
_MARKS: Final = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
"""Vowel signs and the like, which are part of a word although they are no letters."""
_WORD: Final = re.compile(rf"([{_UNSPACED}]+)|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+")
_ASCII: Final = bytes(byte if chr(byte).isalnum() and byte < 128 else 32 for byte in range(256)).lower()


def words(text: str) -> list[str]:
    """In lower case. In a script without spaces, each pair of neighbouring characters stands for a word."""
    if text.isascii():
        return text.encode().translate(_ASCII).decode().split()
    found: list[str] = []
    for match in _WORD.finditer(unicodedata.normalize("NFKC", text).lower()):
        if len(run := match[1] or "") > 2:
            found += [run[at : at + 2] for at in range(len(run) - 1)]
        else:
            found.append(match[0])
    return found


def texts_in(payload: Any, depth: int = 0) -> Iterator[str]:
    """What a payload says, without the names of its fields."""
    if type(payload) is str:
        yield payload
    elif isinstance(payload, dict | list | tuple):
        for item in (payload.values() if isinstance(payload, dict) else payload) if depth < 12 else ():
            yield from texts_in(item, depth + 1)
    elif type(payload) in (int, float):
        yield str(payload)
