"""The real service as a child process, and a stand-in for the services that it alerts. Both are on loopback."""

import contextlib
import json
import os
import re
import sqlite3
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import zstandard

from tests.spans import T0, agent, chat, span, tool
from whobroke.store import runs


def eventually(probe, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(pause)
    return found


class Service:
    def __init__(self, folder, *words, env=None, port=0):
        self.folder, self.store = folder, folder / ".whobroke/store.db"
        self._log = folder / f"log-{time.monotonic_ns()}"
        command = [sys.executable, "-m", "whobroke", "serve", "--port", str(port), *words]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), stdout=log, stderr=log)
        eventually(lambda: "alerts go to" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.port = int(re.search(r"listening on \S+:(\d+)", self.log)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        token = (env or {}).get("WHOBROKE_TOKEN")
        self.http = httpx2.Client(
            base_url=self.url, timeout=90, headers={"authorization": f"Bearer {token}"} if token else {}
        )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def grpc(self):
        return re.search(r"gRPC is on (\S+)", self.log)[1]

    def get(self, path, **parameters):
        answer = self.http.get(f"/api/v1/{path}", params=parameters)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def post(self, path, body):
        answer = self.http.post(path if path[0] == "/" else f"/api/v1/{path}", json=body)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def measured(self):
        eventually(lambda: not self.get("stats")["traces_waiting"])

    def judged(self):
        eventually(lambda: self.get("stats")["verdict_is_current"])
        return self.get("verdict")

    def stop(self):
        self.http.close()
        self.process.terminate()
        self.process.wait()


class Hook:
    """Records requests. `answers` are given first, as (status, headers), and then `usual`."""

    def __init__(self):
        self.requests, self.answers, self.usual = [], [], 200
        self.before_answering = lambda: None
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.body = self.rfile.read(int(self.headers["content-length"] or 0))
                self.status, headers = hook.answers.pop(0) if hook.answers else (hook.usual, {})
                hook.before_answering()
                hook.requests.append(self)
                with contextlib.suppress(OSError):
                    self.send_response(self.status)
                    for name, value in headers.items():
                        self.send_header(name, value)
                    self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def taken(self, path="/"):
        return [
            json.loads(each.body) for each in self.requests if each.path == path and each.status < 300 and each.body
        ]


def small_run(number, at=None, *, error=None, seconds=1, gave=None, root=None):
    """Five spans that end `at` seconds from `T0`, or else now."""
    end = time.time() - T0 if at is None else at
    start, trace = end - seconds, f"{number:032x}"
    return [
        tool(3, 2, "search", start, start + 0.1, trace=trace, error=error),
        agent(2, 1, "intake", start, start + 0.2, "a trip", gave or {"constraints": ["a", "b"]}, trace=trace),
        chat(5, 4, start + 0.3, start + 0.4, trace=trace),
        agent(4, 1, "writer", start + 0.3, end, gave={"answer": "yes"}, trace=trace),
        span(1, 0, "job", start, end, root, trace=trace),
    ]


def everything_in(store):
    """Every byte of the store and its side files, and whatever is compressed in it, inflated."""
    found = [path.read_bytes() for path in store.parent.glob(f"{store.name}*")]
    with contextlib.closing(sqlite3.connect(store)) as connection:
        for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            cells = (cell for row in connection.execute(f"SELECT * FROM {table}") for cell in row)
            found += [
                zstandard.decompress(c) for c in cells if isinstance(c, bytes) and c[:4] == zstandard.FRAME_HEADER
            ]
    return b"\n".join(found)


def records(store):
    """Every measured run of a store, in order of its start."""
    numbers = [number for (number,) in store.rows("SELECT number FROM runs ORDER BY start, first")]
    return list(map(runs.numbered(store, numbers).get, numbers))
