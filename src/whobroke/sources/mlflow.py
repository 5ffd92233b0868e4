"""Pulls from an MLflow tracking server.

A search gives each trace's summary and assessments, and its spans are asked for next.
"""

import ssl
from collections.abc import Iterator, Mapping
from typing import Any, Final

from whobroke.ingest.formats import mlflow, otlp_json
from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.source import Source, first
from whobroke.model.errors import InputError
from whobroke.model.pulling import Window
from whobroke.model.telemetry import Span, Telemetry
from whobroke.sources.client import Client, RefusalError, Waiting, address_in, variable
from whobroke.sources.tool import Held, Page, Tool, segment, spans_page

_TOGETHER: Final = 50
"""Traces in one request, so that its address stays under gunicorn's 4 KB."""
_LARGEST_PAGE: Final = 500
_OF_THE_RESOURCE: Final = ("service.", "deployment.")
_KEYS: Final = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"


class Mlflow(Tool):
    name = "MLflow"

    def __init__(self, environment: Mapping[str, str], project: str | None, waiting: Waiting) -> None:
        def setting(name: str) -> str:
            return variable(environment, f"MLFLOW_{name}")[1]

        if not setting("TRACKING_URI").lower().startswith("http"):
            remedy = "For a local store, start `mlflow server` on it first. Databricks workspaces are not read."
            raise InputError("MLFLOW_TRACKING_URI", "is not the http or https address of a tracking server", remedy)
        user, token = setting("TRACKING_USERNAME"), setting("TRACKING_TOKEN")
        headers = {"authorization": token and f"Bearer {token}", "x-mlflow-workspace": setting("WORKSPACE")}
        self.client = Client(
            self.name,
            address_in("MLFLOW_TRACKING_URI", setting("TRACKING_URI")),
            waiting,
            url_from="MLFLOW_TRACKING_URI",
            keys_from=_KEYS,
            headers={name: value for name, value in headers.items() if value},
            auth=(user, setting("TRACKING_PASSWORD")) if user else None,
            verify=_tls(*(setting(f"TRACKING_{n}") for n in ("SERVER_CERT_PATH", "CLIENT_CERT_PATH", "INSECURE_TLS"))),
        )
        self.project = project or setting("EXPERIMENT_NAME") or setting("EXPERIMENT_ID") or "0"
        self._version, self._in_batches = 3, True

    def connect(self) -> None:
        known: dict[str, str] = {}
        token = None
        while token != "":
            query = {"max_results": 1000, "page_token": token}
            body = self.client.ask("/api/2.0/mlflow/experiments/search", query, post=True)
            known |= {row["name"]: row["experiment_id"] for row in body.get("experiments", ())}
            token = body.get("next_page_token", "") if body.get("next_page_token") != token else ""
        name = self.project if self.project in known else next((n for n in known if known[n] == self.project), None)
        if name is None:
            raise self.no_project("experiment", known, "MLFLOW_EXPERIMENT_NAME")
        self.project, self.project_id = name, known[name]
        self.link = (
            f"{self.client.address}/#/experiments/{segment(known[name])}/traces?selectedEvaluationId={{trace_id}}"
        )

    def spans(self, window: Window, source: Source) -> Page:
        infos, after = self._search(window, _TOGETHER)
        stored = self._batch([_id(info) for info in infos if _location(info) == "TRACKING_STORE"])

        def read(info: dict[str, Any]) -> Iterator[Telemetry]:
            if (rows := stored.get(_id(info))) is not None:
                spans = otlp_json.read_document({"resourceSpans": [{"scopeSpans": [{"spans": rows}]}]}, source)
            else:
                spans = list(source.each(self._artifact(info, source), lambda row: [mlflow.read_span(row)]))
            resource = {key: value for key, value in info["tags"].items() if key.startswith(_OF_THE_RESOURCE)}
            for span in spans:
                assert type(span) is Span
                span.resource = resource
                yield mlflow.described(span, info)

        items, ids = spans_page(infos, read, _id, source)
        return Page(items, after, ids)

    def scores(self, window: Window, source: Source, held: Held) -> Page:
        infos, after = self._search(window, _LARGEST_PAGE) if self._version > 2 else ([], None)
        ids = held.own_ids([_id(info) for info in infos])
        found = (mlflow.read_scores(info, ids.get(_id(info)) or normal_id(_id(info)), source) for info in infos)
        return Page([score for scores in found for score in scores], after)

    def _search(self, window: Window, size: int) -> tuple[list[dict[str, Any]], str | None]:
        query = {
            "filter": f"timestamp_ms >= {window.low // 10**6} AND timestamp_ms < {window.high // 10**6}",
            "max_results": size,
            "order_by": ["timestamp_ms ASC"],
            "page_token": window.cursor,
        }
        if self._version > 2:
            location = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": self.project_id}}
            try:
                body = self.client.ask("/api/3.0/mlflow/traces/search", query | {"locations": [location]}, post=True)
            except RefusalError as error:
                if not error.no_such_route:
                    raise
                self._version = 2
        if self._version == 2:
            body = self.client.ask("/api/2.0/mlflow/traces", query | {"experiment_ids": self.project_id})
        infos = body.get("traces") or []
        for info in infos:
            for name in ("tags", "request_metadata"):
                pairs = info.get(name) or {}
                info[name] = pairs if isinstance(pairs, dict) else {p["key"]: p.get("value", "") for p in pairs}
        return infos, body.get("next_page_token") or None

    def _batch(self, ids: list[str]) -> dict[str, list[Any]]:
        if not (ids and self._in_batches):
            return {}
        try:
            body = self.client.ask("/api/3.0/mlflow/traces/batchGet", {"trace_ids": ids})
        except RefusalError as error:
            if error.status in (401, 403):
                raise
            self._in_batches = error.status == 413
            return {}
        return {_id(trace["trace_info"]): trace.get("spans", []) for trace in body.get("traces", ())}

    def _artifact(self, info: dict[str, Any], source: Source) -> list[Any]:
        """Where the spans are in the artifact store, or the server has no route for several traces."""
        try:
            body = self.client.ask("/ajax-api/2.0/mlflow/get-trace-artifact", {"request_id": _id(info)})
        except RefusalError as error:
            if error.status in (401, 403):
                raise
            if first(info, "state", "status") != "IN_PROGRESS":
                source.skip(f"the spans of {_id(info)} cannot be had: {error.cause}")
            return []
        return list(body.get("spans") or ())


def _id(info: dict[str, Any]) -> str:
    return str(first(info, "trace_id", "request_id"))


def _location(info: dict[str, Any]) -> str | None:
    return first(info["tags"], "mlflow.trace.spansLocation")  # type: ignore[no-any-return]


def _tls(server: str, client: str, insecure: str) -> ssl.SSLContext | bool:
    if not (server or client or insecure.lower() in ("true", "1")):
        return True
    try:
        context = ssl.create_default_context(cafile=server or None)
        if client:
            context.load_cert_chain(client)
    except OSError as error:
        raise InputError("MLFLOW_TRACKING_*_CERT_PATH", f"cannot be read: {error}", "Give a PEM file.") from None
    if insecure.lower() in ("true", "1"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
