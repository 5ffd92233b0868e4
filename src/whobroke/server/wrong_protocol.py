"""Counts the connections that speak gRPC or TLS to the HTTP port. They never become requests, so no route sees them."""

import asyncio
from collections import Counter
from typing import Final

from uvicorn.protocols.http.auto import AutoHTTPProtocol

_OPENINGS: Final = {b"PRI * HTTP/2.0": "sender grpc", b"\x16\x03\x01": "sender tls"}


def counting_protocol(tally: Counter[str]) -> type[asyncio.Protocol]:
    class Counting(AutoHTTPProtocol):  # type: ignore[valid-type, misc]
        opened = False

        def data_received(self, data: bytes) -> None:
            if not self.opened:
                self.opened = True
                tally.update(name for opening, name in _OPENINGS.items() if data.startswith(opening))
            super().data_received(data)

    return Counting
