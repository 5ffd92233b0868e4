"""Splits text into words. No other module does."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from string import ascii_letters, digits
from typing import Any, Final

import msgspec

_UNSPACED: Final = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese, which put no spaces between words."""
_MARKS: Final = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
"""Vowel signs and the like, which are part of a word although they are no letters."""
_WORD: Final = re.compile(rf"(?:[^\W_{_UNSPACED}]+|[{_MARKS}]+)+")
_PAIR: Final = re.compile(rf"(?=([{_UNSPACED}]{{2}}|(?<![{_UNSPACED}])[{_UNSPACED}]))")
_HAS_UNSPACED: Final = re.compile(f"[{_UNSPACED}]")
_ANY_WORD: Final = re.compile(rf"{_WORD.pattern}|[{_UNSPACED}]+")
_ASCII: Final = bytes(byte if chr(byte).isalnum() and byte < 128 else 32 for byte in range(256)).lower()
_PIECES: Final = _ASCII[:128] + bytes(range(128, 256))
_OTHER_DIGIT: Final = re.compile(r"[^\D0-9]")
_IN_AN_ADDRESS: Final = f"{ascii_letters}{digits}@._+-"
NUMERIC, FRAGMENT = 1, 2
"""Bits of a digest: the word begins or ends with a digit; and it is so few digits that it may be part of any value."""
_MOST_CACHED: Final = 200_000
_encode: Final = msgspec.json.Encoder(enc_hook=str).encode


def normal(text: str) -> str:
    """In lower case, with one form for each letter, and with the digits of every script as 0 to 9."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).lower().replace("\u066b", ".").replace("\u066c", ",")
    return _OTHER_DIGIT.sub(lambda found: str(int(found[0])), text)


def words(text: str) -> list[str]:
    """In lower case. In a script without spaces, each pair of neighbouring characters stands for a word."""
    if text.isascii():
        return text.encode().translate(_ASCII).decode().split()
    if not _HAS_UNSPACED.search(text := normal(text)):
        return _WORD.findall(text)
    found: list[str] = []
    for run in _ANY_WORD.findall(text):
        found += _PAIR.findall(run) or [run]
    return found


def split_at(text: str, marks: Iterable[str]) -> list[tuple[str, bool]]:
    """The text in parts, each with whether it is one of the marks. Those are `normal`, and match only whole words."""
    letters = list(map(normal, text))
    places = [place for place, each in enumerate(letters) for _ in each]
    plain, marked = "".join(letters), set[int]()
    for mark in filter(None, marks):
        if _HAS_UNSPACED.search(mark):
            pattern = f"(?=({re.escape(mark)}))"
        else:
            edge = "[0-9]" if mark[0].isdigit() else rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])"
            pattern = f"(?<!{edge})({re.escape(mark)})(?!{edge})"
        for found in re.finditer(pattern, plain):
            marked.update(places[slice(*found.span(1))])
    marked |= {at + 1 for at in marked if at + 2 in marked and text[at + 1] in " -"}
    parts = groupby(enumerate(text), key=lambda each: each[0] in marked)
    return [("".join(letter for _, letter in part), is_mark) for is_mark, part in parts]


class _Digests(dict[str, int]):
    def __missing__(self, word: str) -> int:
        if len(self) > _MOST_CACHED:
            self.clear()
        digest = zlib.crc32(word.encode(errors="replace")) & ~(NUMERIC | FRAGMENT)
        digest |= NUMERIC * (word[-1:].isdigit() or word[:1].isdigit()) | FRAGMENT * (len(word) < 4 and word.isdigit())
        if len(word) < 40:
            self[word] = digest
        return digest


digest_of_word: Final = _Digests().__getitem__
"""32 bits that stand for a word wherever it is counted."""


def start_of(text: str, most: int) -> str:
    """An address or a phone number is left out rather than cut, since a part of one would not be hidden in reports."""
    return text if len(text) <= most else f"{_whole_tokens(text[:most])} …"


def end_of(text: str, most: int) -> str:
    return text if len(text) <= most else f"… {_whole_tokens(text[: -most - 1 : -1])[::-1]}"


def _whole_tokens(text: str) -> str:
    return text.rstrip(_IN_AN_ADDRESS).rstrip("0123456789 ()+-.")


class _PieceDigests(dict[bytes, tuple[int, ...]]):
    def __missing__(self, piece: bytes) -> tuple[int, ...]:
        if len(self) > _MOST_CACHED // 4:
            self.clear()
        found = tuple(map(digest_of_word, words(piece.decode())))
        if len(piece) < 60:
            self[piece] = found
        return found


_digests_of_piece: Final = _PieceDigests().__getitem__


def digests_in(text: str) -> list[int]:
    """Those of its `words`, in order. What stands between two spaces is worked out only once."""
    if text.isascii():
        return list(map(digest_of_word, words(text)))
    pieces = text.encode(errors="replace").translate(_PIECES).split()
    return list(chain.from_iterable(map(_digests_of_piece, pieces)))


def text_of(payload: Any, most: int) -> str:
    """Data as JSON. Of more than `most` characters, the start and the end."""
    if type(payload) is not str:
        try:
            payload = _encode(payload).decode()
        except (UnicodeEncodeError, RecursionError, TypeError, OverflowError):
            payload = " ".join(texts_in(payload))
    text: str = payload
    return text if len(text) <= most else f"{text[: most * 3 // 4]} … {text[-(most // 4) :]}"


def texts_in(payload: Any, depth: int = 0) -> Iterator[str]:
    """What a payload says, without the names of its fields."""
    if type(payload) is str:
        yield payload
    elif isinstance(payload, dict | list | tuple):
        for item in (payload.values() if isinstance(payload, dict) else payload) if depth < 12 else ():
            yield from texts_in(item, depth + 1)
    elif type(payload) in (int, float):
        yield str(payload)
