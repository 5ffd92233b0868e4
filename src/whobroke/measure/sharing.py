"""Bytes that grow piece by piece. Those that have been given the same pieces take the memory of one."""

from typing import NamedTuple


class Grown(NamedTuple):
    """The start of a buffer, which others may since have made longer."""

    buffer: bytearray
    size: int


class Round:
    """Adds at most one piece to each. Pieces count as the same if they are one object."""

    def __init__(self) -> None:
        self._done: dict[tuple[int, int], tuple[Grown, bytes, Grown]] = {}

    def extended(self, old: Grown, piece: bytes) -> Grown:
        if (key := (id(old), id(piece))) not in self._done:
            buffer = old.buffer if len(old.buffer) == old.size else old.buffer[: old.size]
            buffer += piece
            self._done[key] = old, piece, Grown(buffer, len(buffer))  # Held, so that their ids are not used again.
        return self._done[key][2]
