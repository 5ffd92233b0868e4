"""Serves scripted chat completions on loopback, for tests. It reads no prompt."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Calls = Sequence[tuple[str, Mapping[str, Any]]]
Tools = dict[str, dict[str, Any]]
"""The parameters of each tool that a request offers."""


class ScriptedModel:
    def __init__(self) -> None:
        self.requests: list[dict[str, Any]] = []
        self.input_tokens, self.output_tokens = 1000, 100
        self._script: Callable[[Tools], Calls] = lambda _: []
        self._lock, model = threading.Lock(), self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                known = self.path.endswith("/chat/completions")
                body = model._answer(request) if known else '{"error": {"message": "Use chat completions here."}}'
                self.send_response(200 if known else 404)
                self.send_header("content-type", "text/event-stream" if body.startswith("data") else "application/json")
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_: Any, **__: Any) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def ping_pong(self, tools: str = "transfer_to_*") -> None:
        """Whoever is offered such a tool calls it, for ever."""
        self._script = lambda offered: [(name, {}) for name in offered if fnmatchcase(name, tools)][:1]

    def calls(self, *calls: str | tuple[str, Mapping[str, Any]]) -> None:
        """These tools are called in this order, each by the next agent that has it. For two writers, say."""
        waiting = [(each, {}) if isinstance(each, str) else each for each in calls]
        self._script = lambda offered: [waiting.pop(0)] if waiting and waiting[0][0] in offered else []

    def swarm(self, tool: str, count: int = 50) -> None:
        """The first agent that has this tool calls it so many times at once."""
        left = Counter({tool: count})
        self._script = lambda offered: [(tool, {})] * left.pop(tool, 0) if tool in offered else []

    def _answer(self, request: dict[str, Any]) -> str:
        offered = {
            each["function"]["name"]: each["function"].get("parameters", {}) for each in request.get("tools", ())
        }
        with self._lock:
            self.requests.append(request)
            number, chosen = len(self.requests), self._script(offered)
        calls = [
            {
                "index": index,
                "id": f"call_{number}_{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(_made_up(offered[name], index) | dict(arguments))},
            }
            for index, (name, arguments) in enumerate(chosen)
        ]
        message = {"role": "assistant", **({"content": None, "tool_calls": calls} if calls else {"content": "Done."})}
        choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {"prompt_tokens": self.input_tokens, "completion_tokens": self.output_tokens}
        usage["total_tokens"] = sum(usage.values())
        reply = {"id": f"scripted-{number}", "created": 1, "model": request["model"], "object": "chat.completion"}
        if not request.get("stream"):
            return json.dumps(reply | {"choices": [choice | {"message": message}], "usage": usage})
        chunks: list[dict[str, Any]] = [{"choices": [choice | {"delta": message}]}]
        chunks += [{"choices": [], "usage": usage}] * bool((request.get("stream_options") or {}).get("include_usage"))
        events = (json.dumps(reply | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks)
        return "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))


def _made_up(parameters: Mapping[str, Any], index: int) -> dict[str, Any]:
    """A value of the right type for each argument that is required."""
    values = {"integer": index, "number": index, "boolean": False, "array": [], "object": {}}
    types = {name: parameters["properties"][name].get("type") for name in parameters.get("required", ())}
    return {name: values.get(str(kind), f"Please take item {index}.") for name, kind in types.items()}
