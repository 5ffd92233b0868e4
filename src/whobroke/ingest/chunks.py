"""Cuts a large file into pieces that several processes can decode."""

import io
from collections.abc import Iterator
from typing import Final, NamedTuple

from whobroke.ingest.formats.reader import decompressed, is_protobuf, noticing_damage
from whobroke.ingest.formats.source import MAX_DOCUMENT, Source

SIZE: Final = 2 * 2**20


class Chunk(NamedTuple):
    source: Source
    """Where in its file it begins."""
    data: bytes


def chunks_of(raw: io.BufferedReader, name: str) -> Iterator[Chunk]:
    """None at all, unless it is protobuf or has one JSON object to a line."""
    source = Source(name)
    with noticing_damage(source):
        stream = decompressed(raw)
        if is_protobuf(stream.peek(8192)):
            yield from _of_messages(stream, source)
        elif stream.peek(2)[:2] == b'{"' and (first := stream.readline(MAX_DOCUMENT)).rstrip().endswith(b"}"):
            yield from _of_lines(first, stream, source)


def _of_messages(stream: io.BufferedReader, source: Source) -> Iterator[Chunk]:
    from whobroke.ingest.formats.otlp_proto import messages

    held, start = [], 0
    for message in messages(stream, source):
        held.append(message)
        source.size += len(message)
        if source.size - start >= SIZE:
            yield Chunk(Source(source.name, size=start), b"".join(held))
            held, start = [], source.size
    yield Chunk(Source(source.name, size=start), b"".join(held))


def _of_lines(held: bytes, stream: io.BufferedReader, source: Source) -> Iterator[Chunk]:
    source.line = 1
    while more := stream.read(max(SIZE, len(held))):
        held += more
        if cut := held.rfind(b'\n{"') + 1:
            yield Chunk(Source(source.name, line=source.line), held[:cut])
            source.line += held.count(b"\n", 0, cut)
            held = held[cut:]
        elif len(held) > MAX_DOCUMENT:
            raise source.too_large()
    yield Chunk(Source(source.name, line=source.line), held)
