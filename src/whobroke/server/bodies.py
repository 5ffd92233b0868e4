"""Reads and inflates request bodies in bounded memory and time."""

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Final

from starlette.requests import ClientDisconnect, Request

from whobroke.server.receiver import LARGE, MAX_BODY, RefusedError

MAX_REQUESTS: Final = 256
_HELD: Final = 2 * MAX_BODY
_KEPT_FOR_SMALL: Final = 32 * 2**20
_SECONDS: Final = 60
_CHUNK: Final = 2**20


class Bodies:
    """Used from the event loop alone. Large bodies leave room for small ones."""

    def __init__(self) -> None:
        self._held = self._requests = 0

    @asynccontextmanager
    async def read(self, request: Request, most: int = MAX_BODY) -> AsyncIterator[bytes]:
        if int(request.headers.get("content-length") or 0) > most:
            raise _too_large(most)
        body, size = io.BytesIO(), 0
        self._requests += 1
        try:
            async with asyncio.timeout(_SECONDS):
                async for chunk in request.stream():
                    size, self._held = size + len(chunk), self._held + len(chunk)
                    if size > most:
                        raise _too_large(most)
                    if self._requests > MAX_REQUESTS or self._held > _HELD - _KEPT_FOR_SMALL * (size > LARGE):
                        raise RefusedError(503, "Too much is waiting to be stored.")
                    body.write(chunk)
            yield body.getvalue()
        except (TimeoutError, ClientDisconnect):
            raise RefusedError(400, f"The body was cut off, or took over {_SECONDS} seconds to come.") from None
        finally:
            self._held, self._requests = self._held - size, self._requests - 1


def inflate(body: bytes, encoding: str, most: int) -> bytes | None:
    """None if it is larger than `most`. Past `MAX_BODY` it is refused, and what is past `most` is never held."""
    if encoding in ("", "identity"):
        return body if len(body) <= most else None
    if encoding not in ("gzip", "deflate"):
        raise RefusedError(415, "The Content-Encoding must be gzip or deflate, or absent.")
    kept, size = io.BytesIO(), 0
    try:
        for chunk in _gunzipped(body) if encoding == "gzip" else _deflated(body):
            if (size := size + len(chunk)) > MAX_BODY:
                raise _too_large(MAX_BODY)
            if size <= most:
                kept.write(chunk)
    except (EOFError, OSError, zlib.error):
        raise RefusedError(400, f"The body is cut off, or is not {encoding} data.") from None
    return kept.getvalue() if size <= most else None


def _gunzipped(body: bytes) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
        while chunk := file.read(_CHUNK):
            yield chunk


def _deflated(body: bytes) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for at in range(0, len(body), 4096):  # Which inflate to 4 MiB at most.
        yield inflater.decompress(body[at : at + 4096])
        if inflater.eof:
            return
    if body:
        raise EOFError


def _too_large(most: int) -> RefusedError:
    return RefusedError(413, f"The body is larger than {most >> 20} MiB, once inflated. Send smaller batches.")
