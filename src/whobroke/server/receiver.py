"""Stores an OTLP request, whichever protocol carried it."""

import threading
import time
from collections import Counter
from contextlib import nullcontext
from typing import Final

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsPartialSuccess, ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from whobroke.ingest.dialects.scores import response_id
from whobroke.ingest.formats.otlp_request import Signal, read_body
from whobroke.ingest.formats.otlp_splitting import TooLargeError
from whobroke.ingest.formats.source import Source
from whobroke.live.intake import Intake
from whobroke.model.errors import InputError
from whobroke.model.telemetry import Remark, Telemetry
from whobroke.model.text import printable
from whobroke.server.arrivals import Arrivals
from whobroke.server.log import log, log_fault
from whobroke.store.database import StoreUnavailableError

MAX_BODY: Final = 64 * 2**20
LARGE: Final = 8 * 2**20
RETRY_SECONDS: Final = 1
"""Python's exporter gives up at once if a wait would take it past ten seconds in all."""


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, printable(message)


class Receiver:
    def __init__(self, intake: Intake) -> None:
        self.intake = intake
        self.tally: Counter[str] = Counter()
        self.wrong_path = ""
        """The last address to which an exporter sent in vain."""
        self.problem: StoreUnavailableError | None = None
        """Why the last write failed, until one succeeds."""
        self.arrivals = Arrivals()
        self._one_large = threading.Lock()

    def receive(self, body: bytes, signal: Signal, *, is_json: bool) -> Message:
        """The reply, once the data is on disk. Our own faults are a 503, since exporters drop a batch after a 500."""
        source, unplaced = Source("request"), 0
        try:
            with self._one_large if len(body) > LARGE else nullcontext():
                for items in read_body(body, signal, source, is_json=is_json):
                    items = [item for item in items if not _is_plain_log_line(item)]
                    added = self.intake.take(items, source, time.time_ns())
                    self.arrivals.note(items, time.time_ns())
                    self.tally.update(stored=added.spans + added.remarks, repeated=added.repeated)
                    unplaced += added.unplaced
                    self.problem = None if added.spans or added.remarks else self.problem
        except StoreUnavailableError as error:
            if not self.problem or self.problem.cause != error.cause:
                log.error("cannot write to the store, and senders are asked to retry: %s", error.cause)
            self.problem = error.with_traceback(None)
            raise RefusedError(503, f"The store cannot be written to: {error.cause}.") from None
        except TooLargeError as error:
            raise RefusedError(413, f"The request is too large: {error}. Send smaller batches.") from None
        except InputError as error:
            raise RefusedError(400, f"{error.cause[0].upper()}{error.cause[1:]}. {error.remedy}") from None
        except Exception as error:
            log_fault("receiving", error)
            raise RefusedError(503, "A fault in whobroke. Its log says where.") from None
        causes = [example.partition(": ")[2] for example in source.skipped.examples]
        causes += ["log records that name no trace and no model response are not kept"] * bool(unplaced)
        self.tally["rejected"] += (rejected := source.skipped.count + unplaced)
        return _reply(signal, rejected, printable("; ".join(list(dict.fromkeys(causes))[:3])))


def _is_plain_log_line(item: Telemetry) -> bool:
    """An app's ordinary logging. To report it as rejected would make the sender warn of nearly every batch."""
    return isinstance(item, Remark) and not (item.trace_id or item.event.name or response_id(item.event.attributes))


def _reply(signal: Signal, rejected: int, why: str) -> Message:
    if signal == "traces":
        spans = ExportTracePartialSuccess(rejected_spans=rejected, error_message=why)
        return ExportTraceServiceResponse(partial_success=spans if rejected else None)
    logs = ExportLogsPartialSuccess(rejected_log_records=rejected, error_message=why)
    return ExportLogsServiceResponse(partial_success=logs if rejected else None)
