"""Compresses small values with zstd. Each thread keeps its contexts, which cost more to set up than to use."""

import threading
from typing import Final

import zstandard


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressor, self.decompressor = zstandard.ZstdCompressor(level=1), zstandard.ZstdDecompressor()


_contexts: Final = _Contexts()


def compress(data: bytes) -> bytes:
    """The result is copied, since zstandard leaves it in a buffer as large as the data."""
    return bytes(memoryview(_contexts.compressor.compress(data)))


def decompress(data: bytes) -> bytes:
    return _contexts.decompressor.decompress(data)
