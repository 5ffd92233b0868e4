import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ModelServer:
    """A stand-in on loopback. `answer(key, judged)` gives the text, or a status and a whole body."""

    def __init__(self):
        self.requests, self.headers, self.paths = [], [], []
        self.answer = lambda key, judged: self.verdict(key, "good" in judged["output"])
        self.read = json.loads
        self.released = threading.Event()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                outer.requests.append(request)
                outer.headers.append(self.headers)
                outer.paths.append(self.path)
                key = re.search(r"verdict_\w+", request.get("system") or request["messages"][0]["content"])
                said = outer.answer(key and key[0], outer.read(request["messages"][-1]["content"]))
                status, body = said if isinstance(said, tuple) else (200, outer.reply(self.path, said))
                data = body.encode() if isinstance(body, str) else json.dumps(body).encode()
                try:
                    self.send_response(status)
                    self.send_header("content-type", "text/html" if isinstance(body, str) else "application/json")
                    self.send_header("retry-after-ms", "1")
                    self.end_headers()
                    self.wfile.write(data)
                except OSError:
                    pass

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    @staticmethod
    def verdict(key, passed):
        return json.dumps({"reason": "as it is", key: "pass" if passed else "fail"})

    @staticmethod
    def reply(path, text, finish="stop", **message):
        if path.endswith("/messages"):
            usage = {"input_tokens": 1000, "output_tokens": 100}
            return {"content": [{"type": "text", "text": text}], "stop_reason": finish, "usage": usage}
        choice = {"finish_reason": finish, "message": {"role": "assistant", "content": text, **message}}
        return {"choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
