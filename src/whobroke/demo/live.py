"""Runs the demo against a real service, with a local webhook for the alert."""

import gzip
import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, Final

import httpx2

from whobroke.model.errors import InputError
from whobroke.store import problems
from whobroke.store.database import Store

_STORE: Final = "simulated.db"
_SETTINGS: Final = "simulated.toml"
_PATIENCE: Final = 180
Alerts = queue.Queue[dict[str, Any]]


@contextmanager
def webhook() -> Iterator[tuple[str, Alerts]]:
    alerts = Alerts()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            alerts.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: Any, **__: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", alerts
        finally:
            server.shutdown()


def earlier_incident(folder: Path) -> str | None:
    """The id of the incident that an earlier demo left here. A store with none holds no decision, and is deleted."""
    if (folder / _STORE).exists():
        with closing(Store(folder / _STORE)) as store:
            if found := problems.page(store, True, None, None, 1):
                return found[0][1].id
    for old in folder.glob(f"{_STORE}*"):
        old.unlink()
    return None


@contextmanager
def service(folder: Path, port: int, webhook_url: str) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    """With none of the user's routes, so that no one is paged for a simulation."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WHOBROKE_")}
    environment |= {"WHOBROKE_WEBHOOK_URL": webhook_url, "no_proxy": "127.0.0.1"}
    (folder / _SETTINGS).touch()
    command = [
        sys.executable,
        "-m",
        "whobroke",
        "serve",
        f"--port={port}",
        f"--store={_STORE}",
        f"--config={_SETTINGS}",
    ]
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            if not (found := re.search(r"listening on (\S+),", first := process.stderr.readline())):
                raise InputError("demo", first.removeprefix("whobroke: ").strip(), "Give another --port.")
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield found[1], process
        finally:
            process.terminate()


def replay(traces: Path, address: str, progress: Callable[[str, int, int], None]) -> None:
    with traces.open("rb") as raw, gzip.open(raw) as lines, httpx2.Client(timeout=60, trust_env=False) as client:
        for line in lines:
            progress("Sending", raw.tell(), traces.stat().st_size)
            try:
                for _ in range(_PATIENCE):
                    answer = client.post(
                        f"{address}/v1/traces", content=line, headers={"content-type": "application/json"}
                    )
                    if answer.status_code != 503:
                        break
                    time.sleep(1)
                answer.raise_for_status()
            except httpx2.HTTPError as error:
                raise InputError(address, f"did not take the traces ({type(error).__name__})", "Try again.") from None


def first_alert(alerts: Alerts) -> dict[str, Any]:
    try:
        return alerts.get(timeout=_PATIENCE)
    except queue.Empty:
        raise InputError(
            "demo", f"no alert came within {_PATIENCE} seconds", "Try again on a quieter machine."
        ) from None
