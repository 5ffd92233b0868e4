"""Receives OTLP over HTTP."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc import code_pb2
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from whobroke.ingest.formats.otlp_request import Signal
from whobroke.server.bodies import Bodies, inflate
from whobroke.server.receiver import LARGE, MAX_BODY, Receiver, RefusedError

_JSON: Final = "application/json"
_PROTOBUF: Final = "application/x-protobuf"
_CODES: Final = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.NOT_FOUND,
    413: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def is_export(request: Request) -> bool:
    return media_type(request) in (_JSON, _PROTOBUF)


def reply(request: Request, message: Message, status: int = 200) -> Response:
    if media_type(request) == _PROTOBUF:
        return Response(message.SerializeToString(), status, media_type=_PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, media_type=_JSON)


def refuse(request: Request, error: RefusedError) -> Response:
    status = Status(code=_CODES.get(error.status, code_pb2.INVALID_ARGUMENT), message=error.message)
    return reply(request, status, error.status)


class OtlpRoutes:
    def __init__(self, receiver: Receiver, bodies: Bodies) -> None:
        self._receiver, self._bodies = receiver, bodies
        self._small, self._large = ThreadPoolExecutor(2, "receive"), ThreadPoolExecutor(1, "receive-large")
        self.routes = [Route(f"/v1/{signal}", self._export, methods=["POST"]) for signal in ("traces", "logs")]
        self.routes.append(Route("/v1/metrics", self._metrics, methods=["POST"]))

    async def _export(self, request: Request) -> Response:
        signal: Signal = "traces" if request.scope["path"].endswith("traces") else "logs"
        kind, encoding = media_type(request), request.headers.get("content-encoding", "").strip().lower()
        if kind not in (_JSON, _PROTOBUF):
            raise RefusedError(415, f"The Content-Type must be {_PROTOBUF} or {_JSON}.")

        def store(most: int) -> Message | None:
            plain = inflate(body, encoding, most)
            return None if plain is None else self._receiver.receive(plain, signal, is_json=kind == _JSON)

        run = asyncio.get_running_loop().run_in_executor
        async with self._bodies.read(request) as body:
            if (answer := await run(self._small, store, LARGE)) is None:  # Large ones queue apart, and block no one.
                answer = await run(self._large, store, MAX_BODY)
        assert answer is not None
        return reply(request, answer)

    async def _metrics(self, request: Request) -> Response:
        """An SDK sends its metrics to the same endpoint, and would log an error each minute."""
        answer = ExportMetricsServiceResponse()
        answer.partial_success.error_message = "whobroke keeps no OTLP metrics. Send gauges to /api/v1/gauges."
        return reply(request, answer)
