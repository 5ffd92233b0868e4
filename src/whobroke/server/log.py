"""Writes the service's log. It never holds a request, an address or an error's own text, any of which may be secret."""

import logging
import time
import traceback
from typing import Final

from whobroke.ingest.privacy import outgoing

log: Final = logging.getLogger("whobroke")


class _Private(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return outgoing(super().format(record))


def start_log() -> None:
    handler = logging.StreamHandler()
    handler.formatter = _Private("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    handler.formatter.converter = time.gmtime
    logging.getLogger().addHandler(handler)
    log.setLevel(logging.INFO)


def log_fault(doing: str, error: BaseException) -> None:
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log.error("a fault in whobroke while %s: %s\n%s", doing, type(error).__name__, frames)
