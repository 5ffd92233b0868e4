"""Receives OTLP over gRPC. It needs the `grpc` extra."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
from google.rpc import code_pb2
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse

from whobroke.ingest.formats.otlp_request import Signal
from whobroke.model.errors import InputError
from whobroke.server.access import Access
from whobroke.server.receiver import MAX_BODY, RETRY_SECONDS, Receiver, RefusedError


def start(address: str, receiver: Receiver, access: Access) -> tuple[grpc.Server, int]:
    """Also returns the port. Calls wait for a worker: a limit on them would answer with a code that is not retried."""
    options = [("grpc.max_receive_message_length", MAX_BODY), ("grpc.so_reuseport", 0)]
    server = grpc.server(ThreadPoolExecutor(3, "grpc"), options=options)
    handlers = {
        "trace.v1.TraceService": partial(_export, receiver, access, "traces"),
        "logs.v1.LogsService": partial(_export, receiver, access, "logs"),
        "metrics.v1.MetricsService": partial(_discard_metrics, access),
    }
    for name, handler in handlers.items():
        export: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(handler)
        service = grpc.method_handlers_generic_handler(f"opentelemetry.proto.collector.{name}", {"Export": export})
        server.add_generic_rpc_handlers([service])
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(address, "cannot listen here for gRPC", "Give another --grpc-port.") from None
    server.start()
    return server, port


def _authorise(access: Access, context: grpc.ServicerContext) -> None:
    header = next((str(value) for key, value in context.invocation_metadata() if key == "authorization"), "")
    if refusal := access.unauthorised(header, sending=True):
        context.abort(grpc.StatusCode.UNAUTHENTICATED, refusal.message)


def _discard_metrics(access: Access, _: bytes, context: grpc.ServicerContext) -> bytes:
    """An SDK sends its metrics to the same endpoint as its spans, and would log an error each minute if refused."""
    _authorise(access, context)
    answer = ExportMetricsServiceResponse()
    answer.partial_success.error_message = "whobroke keeps no OTLP metrics. Send gauges to /api/v1/gauges."
    return answer.SerializeToString()


def _export(receiver: Receiver, access: Access, signal: Signal, body: bytes, context: grpc.ServicerContext) -> bytes:
    _authorise(access, context)
    try:
        return receiver.receive(body, signal, is_json=False).SerializeToString()
    except RefusedError as error:
        receiver.tally.update([f"refused {error.status}", f"sender {error.status}"])
        if error.status != 503:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, error.message)
        pause, status = RetryInfo(), Status(code=code_pb2.UNAVAILABLE, message=error.message)
        pause.retry_delay.seconds = RETRY_SECONDS
        status.details.add().Pack(pause)
        # The first is the standard place, and the second is where Python's exporter looks.
        details = {"grpc-status-details-bin": status, "google.rpc.retryinfo-bin": pause}
        context.set_trailing_metadata(tuple((key, each.SerializeToString()) for key, each in details.items()))
        context.abort(grpc.StatusCode.UNAVAILABLE, error.message)
