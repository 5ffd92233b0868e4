"""The service under load: CPU and memory of durable ingest, measuring included, and replies during a tick.

The yardstick is decoding the same protobuf into Python dicts. It needs Linux, for /proc.
"""

import argparse
import gzip
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from benchmarks.history import protobuf_of, write_history
from benchmarks.simulation.traffic import play
from benchmarks.speed import system


def to_dicts(body: bytes) -> list[dict]:
    def attributes(pairs) -> dict:
        return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}

    return [
        {
            "trace_id": span.trace_id.hex(),
            "span_id": span.span_id.hex(),
            "parent_id": span.parent_span_id.hex(),
            "name": span.name,
            "start": span.start_time_unix_nano,
            "end": span.end_time_unix_nano,
            "status": span.status.code,
            "attributes": attributes(span.attributes),
            "events": [(event.name, attributes(event.attributes)) for event in span.events],
        }
        for part in TracesData.FromString(body).resource_spans
        for scope in part.scope_spans
        for span in scope.spans
    ]


class Service:
    def __init__(self, folder: str) -> None:
        command = [sys.executable, "-m", "whobroke", "serve", "--port", "0"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("WHOBROKE_")}
        self.process = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True)
        port = int(re.search(r":(\d+),", self.process.stderr.readline())[1])
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def send(self, body: bytes) -> float:
        """Seconds until it was acknowledged."""
        start = time.perf_counter()
        self._connection.request("POST", "/v1/traces", body, {"content-type": "application/x-protobuf"})
        answer = self._connection.getresponse()
        if answer.read() or answer.status != 200:
            sys.exit(f"a batch was refused with {answer.status}")
        return time.perf_counter() - start

    def stats(self) -> dict:
        self._connection.request("GET", "/api/v1/stats")
        return json.load(self._connection.getresponse())

    def cpu(self) -> tuple[float, float]:
        """Seconds of its own, and of the ticks that have ended."""
        ticks = [int(each) for each in Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:17]]
        return sum(ticks[:2]) / os.sysconf("SC_CLK_TCK"), sum(ticks[2:]) / os.sysconf("SC_CLK_TCK")

    def ticking(self) -> list[str]:
        return [
            pid
            for each in Path(f"/proc/{self.process.pid}/task").glob("*/children")
            for pid in each.read_text().split()
        ]


def peak_megabytes(pid: int | str) -> float:
    try:
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
    except (OSError, TypeError):  # It has just ended.
        return 0.0


def decoding(bodies: list[bytes]) -> float:
    start = time.process_time()
    for body in bodies:
        to_dicts(body)
    return time.process_time() - start


def ingest(bodies: list[bytes], spare: list[bytes]) -> dict[str, float]:
    figures = {"decoding": decoding(bodies)}
    with tempfile.TemporaryDirectory() as folder:
        service = Service(folder)
        try:
            while not service.stats()["verdict_is_current"] or service.ticking():
                time.sleep(0.2)
            before, start = service.cpu()[0], time.perf_counter()
            for body in bodies:
                service.send(body)
            figures["acknowledged"] = time.perf_counter() - start
            while service.stats()["traces_waiting"]:
                time.sleep(0.1)
            figures |= {"ingest": service.cpu()[0] - before, "bytes": service.stats()["bytes"]}
            figures["decoding"] = (figures["decoding"] + decoding(bodies)) / 2
            figures["ratio"] = figures["ingest"] / figures["decoding"]
            while service.ticking():
                time.sleep(0.02)
            ticked = service.cpu()[1]
            service.send(spare.pop())
            while not (children := service.ticking()):
                time.sleep(0.02)
            during, memory = [], 0.0
            while service.ticking():
                memory = max(memory, peak_megabytes(children[0]))
                during += [service.send(spare.pop())] if len(spare) > 10 else []
                time.sleep(0.1)
            figures |= {
                "tick": service.cpu()[1] - ticked,
                "tick memory": memory,
                "memory": peak_megabytes(service.process.pid),
            }
            figures |= {"reply": median(service.send(spare.pop()) for _ in range(10))}
            return figures | {"reply in a tick": median(during), "worst reply": max(during)}
        finally:
            service.process.terminate()
            service.process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", action="store_true", help="2,000 runs of 150 KB, in place of small spans")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = islice(play(system(15, 2000)), 3300) if options.prompts else play(system(35, 300))
        write_history(path := Path(folder, "history.gz"), runs, 150 * options.prompts)
        bodies = [protobuf_of(json.loads(line)) for line in gzip.decompress(path.read_bytes()).splitlines()]
    bodies, spare = bodies[:-30], bodies[-30:]
    spans, rounds = 512 * len(bodies), [ingest(bodies, list(spare)) for _ in range(options.rounds)]
    best = {name: min(each[name] for each in rounds) for name in rounds[0]}
    usual = {name: median(each[name] for each in rounds) for name in rounds[0]}
    worst = {name: max(each[name] for each in rounds) for name in rounds[0]}
    spread = f"{best['ratio']:.1f} to {worst['ratio']:.1f}"
    print(f"{spans:,} simulated spans of {sum(map(len, bodies)) / spans:,.0f} bytes, in batches of 512")
    print(f"  decoding to dicts      {usual['decoding']:.2f} s of CPU")
    print(f"  ingest and measuring   {usual['ingest']:.2f} s, {usual['ratio']:.1f} times ({spread})")
    print(f"  acknowledged           {spans / usual['acknowledged']:,.0f} spans a second, from one sender")
    print(f"  memory, disk           {worst['memory']:.0f} MB, {usual['bytes'] / spans:,.0f} bytes a span")
    print(f"  one tick               {usual['tick']:.2f} s of CPU, {worst['tick memory']:.0f} MB")
    print(
        f"  reply to a batch       {1000 * usual['reply']:.0f} ms; in a tick {1000 * usual['reply in a tick']:.0f} ms"
    )
    print(f"  worst reply in a tick  {1000 * worst['worst reply']:.0f} ms")


if __name__ == "__main__":
    main()
