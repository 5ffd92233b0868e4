"""How long each page takes on a store of 100,000 spans and on one of a million, and a run of 30,000 spans.

python -m benchmarks.pages [--keep FOLDER]

Both stores hold the same simulated system and fault over 20 days, the larger at ten times the traffic. The two real
services are asked in turns, so that the machine's noise falls on both. A run is never asked for twice.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.servers import Service, eventually
from tests.spans import agent, chat, request, span, tool
from tests.worlds import at, system
from whobroke.model.clock import iso

SIZES = (100_000, 1_000_000)
SPANS_A_RUN, DAYS, ROUNDS = 11, 20, 15


def prepare(folder: Path, spans: int) -> None:
    if not (folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        world = system(Fault("drops", "finder", 16, 0.8), days=DAYS, runs_per_day=1.03 * spans / SPANS_A_RUN / DAYS)
        write_history(folder / "traces.gz", play(world))
        for words in (["contract", "learn", "traces.gz", "--baseline-until", iso(at(1))], ["import", "traces.gz"]):
            subprocess.run([sys.executable, "-m", "whobroke", *words], cwd=folder, check=True, capture_output=True)
        (folder / "ready").touch()


def pages(service: Service) -> dict[str, Callable[[], str]]:
    incident = service.get("verdict")["incidents"][0]
    workflow = f"workflow={incident['workflow']}"
    before, since = (service.get("runs", until=iso(at(day)), limit=500)["items"] for day in (10, 19))
    healthy = iter([run["id"] for run in before if all(score["value"] for score in run["scores"])])
    failing = iter([run["id"] for run in since if not all(score["value"] for score in run["scores"])])
    fixed = {
        "overview": "/",
        "incidents": "/incidents",
        "incident": f"/incidents/{incident['id']}",
        "workflow": f"/workflow?name={incident['workflow']}",
        "agent": f"/component?{workflow}&kind=agent&name=finder",
        "tool": f"/component?{workflow}&kind=tool&name=search",
        "hand-off, with a contract": f"/handoff?{workflow}&sender=finder&receiver=checker",
        "evals": "/evals",
        "runs": "/runs",
        "runs, far back": f"/runs?until={iso(at(2))}",
        "runs by agent and label": "/runs?agent=finder&label=tier=paid",
        "runs by a rare status": "/runs?status=error",
        "runs by a finding that none has": "/runs?finding=loop",
        "runs by score": f"/runs?score={before[0]['scores'][0]['name']}<1",
        "runs by two labels that never meet": "/runs?label=tier=paid&label=tier=free",
        "runs by a text that none has": "/runs?text=nowhere",
    }
    return {
        **{name: lambda path=path: path for name, path in fixed.items()},
        "a healthy run": lambda: f"/runs/{next(healthy)}",
        "a bad run, with its cause": lambda: f"/runs/{next(failing)}",
        "a step": lambda: f"/runs/{next(healthy)}/steps/1",
        "two runs side by side": lambda: f"/runs/{next(failing)}/beside?other={next(healthy)}",
    }


def timed(service: Service, path: str) -> tuple[float, int]:
    start = time.perf_counter()
    answer = service.http.get(path)
    answer.raise_for_status()
    return 1000 * (time.perf_counter() - start), len(answer.content)


def long_run(service: Service) -> None:
    spans = [span(1, 0, "batch", 0, 10_000)]
    for turn in range(10_000):
        own = 2 + 3 * turn
        spans.append(agent(own, 1, f"worker {turn % 7}", turn, turn + 0.9, gave={"item": turn, "note": "done " * 40}))
        spans += [chat(own + 1, own, turn, turn + 0.4), tool(own + 2, own, "fetch", turn + 0.4, turn + 0.8)]
    service.http.post("/v1/traces", content=json.dumps(request(spans)), headers={"content-type": "application/json"})
    service.judged()
    for title, query in (
        ("opens", ""),
        ("has its text", "?from=0"),
        ("loads more", "?from=100"),
        ("is explained", "?explain=1"),
    ):
        print(
            "A run of 30,000 spans {} in {:.0f} ms, with {:,} bytes".format(
                title, *timed(service, f"/runs/abababab{query}")
            )
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="Keep the stores here, and use them again.")
    with contextlib.ExitStack() as stack:
        root = parser.parse_args().keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        services = []
        for size in SIZES:
            prepare(root / str(size), size)
            started = iso(time.time_ns())
            services.append(service := Service(root / str(size)))
            stack.callback(service.stop)
            eventually(
                lambda service=service, started=started: (service.get("stats")["judged_at"] or "") > started, 900
            )
        print("Spans:", *(f"{service.get('stats')['spans']:,}" for service in services), "\nMedian ms:")
        both = list(map(pages, services))
        for name in both[0]:
            rounds = [
                [timed(s, each[name]())[0] for s, each in zip(services, both, strict=True)] for _ in range(ROUNDS)
            ]
            small, large = map(median, zip(*rounds, strict=True))
            print(f"{name:38}{small:8.1f}{large:8.1f}{large / small:7.2f} times; at first", *map(round, rounds[0]))
        alone = Service(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(alone.stop)
        long_run(alone)


if __name__ == "__main__":
    main()
