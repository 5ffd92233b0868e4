"""One server on loopback that stands in for everything an app talks to: its model, and where its traces go."""

import gzip
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = "Paris is the capital."
TOKENS_IN, TOKENS_OUT = 120, 30
FORECAST = {"city": "Paris"}
"""The arguments with which the model calls a tool named `forecast`, if it has one."""
PROJECT = str(uuid.UUID(int=7))


class Backend:
    def __init__(self):
        self.received = []
        """The path and body of each request that was not for the model."""
        self.langsmith_flags = {}
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                if self.headers["transfer-encoding"] == "chunked":
                    body = b""
                    while size := int(self.rfile.readline(), 16):
                        body += self.rfile.read(size + 2)[:-2]
                else:
                    body = self.rfile.read(int(self.headers["content-length"] or 0))
                body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
                answer = outer.answer(self.path.partition("?")[0], body)
                kind = "text/event-stream" if isinstance(answer, str) else "application/json"
                data = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
                self.send_response(200)
                self.send_header("content-type", kind)
                self.send_header("content-length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_PATCH = do_POST

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def answer(self, path, body):
        if path.endswith("/chat/completions"):
            return chat_completion(json.loads(body))
        if path.endswith("/messages"):
            usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
            message = {"id": "msg_1", "type": "message", "role": "assistant", "model": json.loads(body)["model"]}
            return message | {"content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn", "usage": usage}
        if path.endswith(":generateContent"):
            calls = b"forecast" in body and b"functionResponse" not in body
            part = {"functionCall": {"name": "forecast", "args": FORECAST}} if calls else {"text": ANSWER}
            candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
            usage = {"promptTokenCount": TOKENS_IN, "candidatesTokenCount": TOKENS_OUT}
            return {"candidates": [candidate], "usageMetadata": usage}
        if path == "/info":
            batches = {"use_multipart_endpoint": False, "size_limit": 100, "size_limit_bytes": 10**7}
            batches |= {"scale_up_qsize_trigger": 1000, "scale_up_nthreads_limit": 1, "scale_down_nempty_trigger": 4}
            return {"version": "0.18.0", "instance_flags": self.langsmith_flags, "batch_ingest_config": batches}
        if path == "/sessions":
            return [{"id": PROJECT, "tenant_id": PROJECT, "name": "default", "reference_dataset_id": None}]
        self.received.append((path, body))
        return {} if path.endswith("/scores") else ""

    def save(self, folder):
        """Writes what has arrived as files that whobroke reads, and forgets it."""
        folder.mkdir()
        rows = []
        for number, (path, body) in enumerate(self.received):
            if path.endswith("/v1/traces"):
                (folder / f"{number}.pb").write_bytes(body)
            elif path == "/runs/batch":
                rows += [run for half in json.loads(body).values() for run in half]
            elif path == "/feedback":
                rows.append(json.loads(body))
            elif path.endswith("/scores"):
                rows += [{"dataType": "NUMERIC", "source": "API"} | score for score in json.loads(body)]
        if rows:
            (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        self.received.clear()


def chat_completion(request):
    """As OpenAI's, a stream has its tokens only if the request asks for them."""
    message, finish = {"role": "assistant", "content": ANSWER}, "stop"
    calls = {"final_answer": {"answer": ANSWER}}
    calls = calls if "Rain in Paris" in json.dumps(request["messages"]) else {"forecast": FORECAST} | calls
    if name := next((n for n in calls if any(t["function"]["name"] == n for t in request.get("tools") or ())), None):
        call = {"name": name, "arguments": json.dumps(calls[name])}
        message = {"role": "assistant", "tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": call}]}
        finish = "tool_calls"
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": request["model"]}
    if not request.get("stream"):
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return head | {"object": "chat.completion", "choices": choices, "usage": usage}
    chunks = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
    ]
    chunks += [{"choices": [], "usage": usage}] * bool((request.get("stream_options") or {}).get("include_usage"))
    events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
