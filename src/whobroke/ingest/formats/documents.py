"""Splits a stream of text into JSON objects, holding only one in memory.

The objects may stand one to a line, be indented and back to back, or be the items of an array.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, Final, TextIO

from whobroke.ingest.formats.source import MAX_DOCUMENT, Source
from whobroke.model.errors import InputError

_CHUNK: Final = 2**20
_GAP: Final = re.compile(r"[\s,\ufeff]*")
_ARRAY: Final = re.compile(r"\[\s*(?:\[\s*)?(?:[{\]]|\Z)")
_decode: Final = json.JSONDecoder().raw_decode


class Documents:
    """`shortcut` is offered each object that fills a line, and returns None to leave it to the parser."""

    def __init__(self, stream: TextIO, source: Source, shortcut: Callable[[str], Any]) -> None:
        self._stream, self._source, self._shortcut = stream, source, shortcut
        self._text, self._at = "", 0
        self._in_array = 0
        source.line = source.line or 1

    def __iter__(self) -> Iterator[Any]:
        while self._to_next_token():
            character = self._text[self._at]
            if character == "{":
                if found := self._object():
                    yield found[0]
                    self._advance(found[1])
            elif character == "]" and self._in_array:
                self._in_array -= 1
                self._advance(self._at + 1)
            elif self._in_array < 2 and _ARRAY.match(self._text, self._at):  # Zipkin's API gives an array of arrays.
                self._in_array += 1
                self._advance(self._at + 1)
            else:
                self._source.skip("a line is not a JSON object")
                self._advance(self._line_end())
        if self._in_array:
            raise self._cut_off()

    def _object(self) -> tuple[Any, int] | None:
        """The next object and where it ends, or None after skipping a broken one."""
        if not self._in_array:
            end = self._line_end()
            if (document := self._shortcut(self._text[self._at : end])) is not None:
                return document, end
        while True:
            try:
                return _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                near_end = len(self._text) - error.pos < 12
                if (near_end or error.msg.startswith("Unterminated")) and self._fill():
                    continue
                if error.msg.startswith("Unterminated") or (near_end and self._ends_early(error.pos)):
                    raise self._cut_off() from None
                cause = f"broken JSON ({error.msg.removesuffix(' at').lower()})"
            except RecursionError:
                cause = "JSON nested too deeply (the limit is about 900 levels)"
            except ValueError:
                cause = "a number in the JSON has thousands of digits"
            self._source.skip(cause)
            self._to_next_object()
            return None

    def _ends_early(self, fault: int) -> bool:
        """Whether the file stops inside this object. A single finished line is only a bad line."""
        lines = self._text.count("\n", self._at)
        return "\n" not in self._text[fault:] and not (lines == 1 and self._text.endswith("\n"))

    def _to_next_object(self) -> None:
        """Go on at the next line that opens an object at the broken one's indentation."""
        before = self._text[self._text.rfind("\n", 0, self._at) + 1 : self._at]
        opening = "\n" + (before if before.isspace() else "") + "{"
        while (found := self._text.find(opening, self._at)) < 0:
            self._advance(max(self._at, len(self._text) - len(opening)))
            if not self._fill():
                self._in_array, found = 0, len(self._text)
                break
        self._advance(found)

    def _to_next_token(self) -> bool:
        while True:
            gap = _GAP.match(self._text, self._at)
            self._advance(gap.end() if gap else self._at)
            if len(self._text) - self._at > 64 or not self._fill():
                return self._at < len(self._text)

    def _line_end(self) -> int:
        while (end := self._text.find("\n", self._at)) < 0:
            if not self._fill():
                return len(self._text)
        return end

    def _advance(self, to: int) -> None:
        if self._text.find("\n", self._at, to) >= 0:
            self._source.line += self._text.count("\n", self._at, to)
        self._source.size += to - self._at
        self._at = to

    def _fill(self) -> bool:
        """Double what is held, so that a long document is parsed in linear time overall."""
        held = len(self._text) - self._at
        if held > MAX_DOCUMENT:
            raise self._source.too_large()
        more = self._stream.read(min(max(_CHUNK, held), MAX_DOCUMENT + 1 - held))
        if more:
            keep = min(self._at, 64)  # Enough to see the current line's indentation.
            self._text, self._at = self._text[self._at - keep :] + more, keep
        return bool(more)

    def _cut_off(self) -> InputError:
        remedy = "Export or copy the file again."
        if self._source.line > 1 and not self._in_array:
            remedy += f" To read what is whole, keep its first {self._source.line - 1} lines."
        return InputError(self._source.place, "the file is cut off inside a JSON document", remedy)
