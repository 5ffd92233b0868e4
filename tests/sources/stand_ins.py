"""Langfuse's and LangSmith's read APIs on loopback, over simulated spans. Tests hold them against the real SDKs."""

import base64
import json
import threading
import uuid
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from whobroke.ingest.files import Reading, read_telemetry
from whobroke.model.clock import to_datetime

PUBLIC, SECRET = "pk-stand-in", "a secret of no known form".replace(" ", ".")
PROJECT, TENANT = str(uuid.UUID(int=7)), str(uuid.UUID(int=8))


def spans_in(path):
    return [span for items, _ in read_telemetry([path], Reading(), lambda *_: None) for span in items]


def stamp(time):
    return to_datetime(time).isoformat().replace("+00:00", "Z")


def between(rows, key, low, high):
    low, high = (
        datetime.fromisoformat(each or usual) for each, usual in ((low, "2000-01-01T00Z"), (high, "2100-01-01T00Z"))
    )
    chosen = [row for row in rows if low <= datetime.fromisoformat(row[key]) < high]
    return sorted(chosen, key=lambda row: row[key], reverse=True)


def judgements(span):
    for number, event in enumerate(span.events):
        name, value = (event.attributes[f"gen_ai.evaluation.{key}"] for key in ("name", "score.value"))
        yield (
            str(uuid.uuid5(uuid.NAMESPACE_OID, f"{span.trace_id}{span.span_id}{number}")),
            name,
            value,
            stamp(event.time),
        )


class StandIn:
    """`trouble` is asked before each answer, and may give a status with headers, or "cut"."""

    def __init__(self, *, old=False, page=40):
        self.old, self.page, self.asked = old, page, []
        self.spans, self.scores, self.trouble = [], [], lambda path: None
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, body = urlsplit(self.path), self.rfile.read(int(self.headers["content-length"] or 0))
                query = dict(parse_qsl(url.query)) | json.loads(body or "{}")
                outer.asked.append((url.path, query))
                trouble, headers = outer.trouble(url.path), {}
                if trouble and trouble != "cut":
                    (status, headers), answer = trouble, {"message": f"refused {SECRET}"}
                else:
                    status, answer = outer.answer(url.path, query, self.headers)
                data = json.dumps(answer).encode()
                self.send_response(status)
                for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data[: len(data) // 2] if trouble == "cut" else data)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def by_cursor(self, rows, cursor, limit):
        at = int(base64.b64decode(cursor)) if cursor else 0
        end = at + min(int(limit), self.page)
        return rows[at:end], base64.b64encode(str(end).encode()).decode() if end < len(rows) else None

    def close(self):
        self.server.shutdown()
        self.server.server_close()


class Langfuse(StandIn):
    name = "langfuse"

    @property
    def env(self):
        return {"LANGFUSE_BASE_URL": self.url, "LANGFUSE_PUBLIC_KEY": PUBLIC, "LANGFUSE_SECRET_KEY": SECRET}

    def add(self, spans):
        for span in spans:
            attributes, start = dict(span.attributes), stamp(span.start)
            kind = {"chat": "GENERATION", "invoke_agent": "AGENT", "execute_tool": "TOOL"}
            tokens = {side: attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output")}
            self.spans.append(
                {
                    "id": span.span_id,
                    "traceId": span.trace_id,
                    "projectId": "p1",
                    "parentObservationId": span.parent_id or None,
                    "type": kind.get(attributes.get("gen_ai.operation.name"), "SPAN"),
                    "name": span.name,
                    "startTime": start,
                    "endTime": stamp(span.end) if span.end else None,
                    "level": "DEFAULT" if span.error is None else "ERROR",
                    "statusMessage": span.error or "",
                    "environment": "default",
                    "sessionId": attributes.get("session.id"),
                    "input": attributes.get("gen_ai.input.messages") or attributes.get("gen_ai.tool.call.arguments"),
                    "output": attributes.get("gen_ai.output.messages"),
                    "model": attributes.get("gen_ai.request.model"),
                    "usageDetails": {side: count for side, count in tokens.items() if count},
                    "metadata": {"attributes": attributes, "resourceAttributes": span.resource},
                }
            )
            for judgement in judgements(span):
                self.score(span.trace_id, span.parent_id and span.span_id, *judgement)

    def score(self, trace, span, identity, name, value, at):
        times = {"timestamp": at, "createdAt": at, "updatedAt": at}
        self.scores.append(
            {"id": identity, "projectId": "p1", "name": name, "value": value, "dataType": "NUMERIC", "source": "API"}
            | {"environment": "default", "traceId": trace, "observationId": span or None, **times}
        )
        return self.scores[-1]

    def answer(self, path, query, headers):
        if headers["authorization"] != "Basic " + base64.b64encode(f"{PUBLIC}:{SECRET}".encode()).decode():
            return 401, {"message": "Invalid credentials."}
        route = path.removeprefix("/api/public/")
        if route == "projects":
            organization = {"id": "o1", "name": "org"}
            return 200, {"data": [{"id": "p1", "name": "shop", "organization": organization, "metadata": {}}]}
        if route not in (("observations", "traces", "v2/scores") if self.old else ("v2/observations", "v3/scores")):
            return 404, {"message": "not on this server"}
        limit = int(query.get("limit", 50))
        if limit > (1000 if route == "v2/observations" else 100):
            return 400, {"message": "the limit is too high"}
        if route.endswith("observations"):
            rows = between(self.spans, "startTime", query.get("fromStartTime"), query.get("toStartTime"))
        else:
            rows = self.traces() if route == "traces" else self.scores
            rows = between(rows, "timestamp", query.get("fromTimestamp"), query.get("toTimestamp"))
        if "sessionId" in query:
            traces = {row["traceId"] for row in self.spans if row["sessionId"] == query["sessionId"]}
            rows = [row for row in rows if row.get("traceId", row["id"]) in traces]
        if self.old:
            page = int(query.get("page", 1))
            meta = {"page": page, "limit": limit, "totalItems": len(rows), "totalPages": -(-len(rows) // limit)}
            return 200, {"data": rows[(page - 1) * limit : page * limit], "meta": meta}
        rows, cursor = self.by_cursor(rows, query.get("cursor"), limit)
        shown = [(self.observation if route == "v2/observations" else self.subject)(row, query) for row in rows]
        return 200, {"data": shown, "meta": {"limit": limit} | ({"cursor": cursor} if cursor else {})}

    def traces(self):
        more = {"latency": -1, "totalCost": -1, "observations": [], "scores": [], "tags": ["tier:gold"]}
        return [
            {"id": row["traceId"], "projectId": "p1", "timestamp": row["startTime"], "htmlPath": "/", **more}
            for row in self.spans
            if not row["parentObservationId"]
        ]

    def observation(self, row, query):
        groups = query.get("fields", "").split(",")
        whole = "io" in groups or "expandMetadata" in query
        flat = {f"{part}.{key}": str(value) for part, pairs in row["metadata"].items() for key, value in pairs.items()}
        row = row | {"metadata": {key: value if whole else value[:200] for key, value in flat.items()}}
        parts = {"io": ["input", "output"], "metadata": ["metadata"], "usage": ["usageDetails"], "model": ["model"]}
        hidden = [key for group, keys in parts.items() if group not in groups for key in keys]
        tags = {"tags": ["tier:gold"]} if "trace_context" in groups else {}
        return {key: value for key, value in row.items() if key not in hidden} | tags

    def subject(self, row, query):
        row = dict(row)
        trace, span = row.pop("traceId"), row.pop("observationId")
        subject = {"kind": "observation", "id": span, "traceId": trace} if span else {"kind": "trace", "id": trace}
        if session := row.pop("sessionId", None):
            subject = {"kind": "session", "id": session}
        return row | ({"subject": subject} if "subject" in query.get("fields", "") else {})


def run_id(trace, span):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, trace + span))


class Langsmith(StandIn):
    name = "langsmith"

    @property
    def env(self):
        return {"LANGSMITH_ENDPOINT": f"{self.url}/api/v1", "LANGSMITH_API_KEY": SECRET, "LANGSMITH_PROJECT": "shop"}

    def add(self, spans, id_of=run_id, metadata=lambda span: {}):
        known = {(span.trace_id, span.span_id): span for span in spans}
        for span in spans:
            path, attributes = [span], span.attributes
            while path[0].parent_id:
                path.insert(0, known[span.trace_id, path[0].parent_id])
            ids = [id_of(each.trace_id, each.span_id) for each in path]
            tokens = [attributes.get(f"gen_ai.usage.{side}_tokens") or 0 for side in ("input", "output")]
            given = json.loads(attributes["input.value"]) if "input.value" in attributes else None
            gave = json.loads(attributes["output.value"]) if "output.value" in attributes else None
            labels = {key[4:]: value for key, value in attributes.items() if key.startswith("app.")}
            own = {
                "lc_agent_name": "gen_ai.agent.name",
                "ls_model_name": "gen_ai.request.model",
                "thread_id": "session.id",
            }
            labels |= {name: attributes[key] for name, key in own.items() if key in attributes}
            texts = (attributes.get(f"gen_ai.{side}.messages") for side in ("input", "output"))
            if "gen_ai.output.messages" in attributes:
                given, gave = (json.loads(json.loads(text)[0]["parts"][0]["content"]) for text in texts)
            self.spans.append(
                {
                    "id": ids[-1],
                    "trace_id": ids[0],
                    "parent_run_ids": ids[:-1],
                    "dotted_order": ".".join(
                        f"{to_datetime(each.start):%Y%m%dT%H%M%S%f}Z{name}"
                        for each, name in zip(path, ids, strict=True)
                    ),
                    "name": span.name.rpartition(" ")[2],
                    "run_type": {"chat": "llm", "execute_tool": "tool"}.get(
                        attributes.get("gen_ai.operation.name"), "chain"
                    ),
                    "start_time": stamp(span.start),
                    "end_time": stamp(span.end) if span.end else None,
                    "error": span.error,
                    "inputs": given if isinstance(given, dict) else {"input": given} if given else {},
                    "outputs": gave if isinstance(gave, dict) else {"output": gave} if gave else None,
                    "extra": {"metadata": labels | metadata(span)},
                    "prompt_tokens": tokens[0],
                    "completion_tokens": tokens[1],
                    "total_tokens": sum(tokens),
                    "feedback_stats": {name: {"n": 1, "avg": value} for _, name, value, _ in judgements(span)},
                }
            )
            for judgement in judgements(span):
                self.score(ids[0], ids[-1], *judgement)

    def score(self, trace, run, identity, name, value, at):
        self.scores.append(
            {"id": identity, "trace_id": trace, "run_id": run or trace, "key": name, "score": value}
            | {"session_id": PROJECT, "created_at": at, "modified_at": at}
        )
        return self.scores[-1]

    def thread(self, name):
        return [row for row in self.spans if row["extra"]["metadata"].get("thread_id") == name]

    def answer(self, path, query, headers):
        if path == "/api/v1/info":
            return 200, {"version": "0.15.0" if self.old else "0.18.0"}
        if headers["x-api-key"] != SECRET:
            return 403, {"detail": "Forbidden"}
        if path == "/api/v1/sessions":
            project = {"id": PROJECT, "tenant_id": TENANT, "name": "shop", "reference_dataset_id": None}
            return 200, [project] * (query.get("name", "shop") == "shop")
        if path == "/api/v1/feedback" and int(query["limit"]) <= 100:
            rows = between(self.scores, "created_at", query.get("min_created_at"), query.get("max_created_at"))
            return 200, rows[int(query["offset"]) :][: int(query["limit"])]
        if path == "/api/v2/runs/query" and not self.old and query["project_ids"] == [PROJECT]:
            rows = between(self.spans, "start_time", query["min_start_time"], query.get("max_start_time"))
            rows, cursor = self.by_cursor(rows, query.get("cursor"), query.get("page_size", 100))
            rows = [row | {"run_type": row["run_type"].upper()} for row in rows]
            items = [{key: row[key] for key in row if key.upper() in query["selects"]} for row in rows]
            return 200, {"items": items, "next_cursor": cursor}
        if path.startswith("/api/v2/threads/") and not self.old and query["project_id"] == PROJECT:
            rows = self.thread(unquote(path.split("/")[4]))
            rows, cursor = self.by_cursor(rows, query.get("cursor"), query.get("page_size", 20))
            fields = ["trace_id", *query.get("selects", "").lower().split(",")]
            return 200, {"items": [{key: row[key] for key in fields} for row in rows], "next_cursor": cursor}
        if path == "/api/v1/runs/query" and self.old and query["session"] == [PROJECT]:
            condition, _, value = query.get("filter", "").removesuffix(")").partition(", ")
            rows = self.thread(json.loads(value)) if condition == "eq(thread_id" else self.spans
            high = json.loads(value) if condition == "lt(start_time" else None
            rows = between(rows, "start_time", query.get("start_time"), high)
            rows, cursor = self.by_cursor(rows, query.get("cursor"), query.get("limit", 100))
            runs = [{key: row[key] for key in row if key in query["select"]} for row in rows]
            return 200, {"runs": runs, "cursors": {"next": cursor}}
        return 404, {"detail": "Not Found"}
