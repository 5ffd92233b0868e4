"""The service's memory and its pages with a million simulated runs stored, beside a store of 200. It needs Linux.

Each run is an agent with one tool call, and has a user, a customer and a conversation. It takes about half an hour.
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

from benchmarks.pages import timed
from benchmarks.simulation.traffic import WORDS
from tests.servers import Service, eventually
from whobroke.ingest.formats.source import Source
from whobroke.live.intake import Intake
from whobroke.live.measuring import measure_all
from whobroke.model.clock import DAY, HOUR, SECOND, iso
from whobroke.model.settings import load_settings
from whobroke.model.telemetry import Span
from whobroke.store.database import DEFAULT_STORE, Store

DAYS, ROUNDS, FEW = 30, 9, 200
PAGES = {
    "overview": "/",
    "incidents": "/incidents",
    "signals": "/signals",
    "agent": "/component?workflow=shop/clerk&kind=agent&name=clerk",
    "runs": "/runs",
    "runs by a common word": f"/runs?text={WORDS[0]}",
    "runs by a word that one has": "/runs?text=order7",
    "runs by a word that none has": "/runs?text=nowhere",
    "runs by user": "/runs?user=user-7",
    "runs by customer and tool": "/runs?customer=customer-7&tool=lookup",
    "runs by conversation": "/runs?conversation=talk-7",
    "a run": f"/runs/{7:032x}",
}


def spans(numbers: range, total: int, end: int) -> Iterator[Span]:
    rng, resource = random.Random(numbers.start), {"service.name": "shop"}
    for number in numbers:
        trace, start = f"{number:032x}", end - (total - number) * DAYS * DAY // total
        asked, answer = (" ".join([*rng.choices(WORDS[:40], k=6), f"order{number}"]) for _ in range(2))
        call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
        yield Span(trace, f"{2:016x}", f"{1:016x}", "execute_tool lookup", start, start + SECOND, call, resource)
        turn = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "clerk",
            "gen_ai.conversation.id": f"talk-{number // 3}",
            "user.id": f"user-{number // 3 % 50_000}",
            "customer.id": f"customer-{number // 3 % 1000}",
            "input.value": asked,
            "output.value": answer,
        }
        took = int((1 + rng.lognormvariate(0, 0.3)) * SECOND)
        yield Span(trace, f"{1:016x}", "", "invoke_agent clerk", start, start + took, turn, resource)


def take(folder: Path, numbers: range, total: int, end: int) -> None:
    with contextlib.chdir(folder), contextlib.closing(Store(DEFAULT_STORE, create=True)) as store:
        for at in range(0, len(numbers), 10_000):
            Intake(store, None).take(list(spans(numbers[at : at + 10_000], total, end)), Source(""), time.time_ns())
            measure_all(store, load_settings(None))


def peak_until_judged(service: Service, since: str) -> tuple[float, float]:
    """Megabytes of the service, and of it together with its tick."""
    process, peaks = psutil.Process(service.process.pid), [(0.0, 0.0)]

    def judged() -> bool:
        with contextlib.suppress(psutil.Error):
            own = process.memory_info().rss
            peaks.append((own / 1e6, (own + sum(each.memory_info().rss for each in process.children())) / 1e6))
        return (stats := service.get("stats"))["verdict_is_current"] and (stats["judged_at"] or "") > since

    eventually(judged, 3600, 0.1)
    return max(own for own, _ in peaks), max(both for _, both in peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="keep the stores here, and use them again")
    options, services = parser.parse_args(), []
    with contextlib.ExitStack() as stack:
        root = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for total in (FEW, options.runs):
            if not (folder := root / str(total)).exists():
                folder.mkdir(parents=True)
                take(folder, range(1, total + 1), total, time.time_ns() - HOUR)
                subprocess.run(
                    [sys.executable, "-m", "whobroke", "check"], cwd=folder, capture_output=True, check=False
                )
            take(folder, range(total + 1, total + 2), total + 1, (now := time.time_ns()) - HOUR // 2)
            services.append(service := Service(folder))
            stack.callback(service.stop)
            own, both = peak_until_judged(service, iso(now))
            stats = service.get("stats")
            print(f"{stats['runs']:,} runs in {stats['bytes'] / 1e6:,.0f} MB: {own:.0f} MB, and {both:.0f} with a tick")
        for name, path in PAGES.items():
            rounds = [[timed(service, path)[0] for service in services] for _ in range(ROUNDS)]
            few, many = map(median, zip(*rounds, strict=True))
            print(f"{name:30}{few:8.1f} ms{many:8.1f} ms{many / few:6.1f} times; at first {rounds[0][1]:.0f} ms")
        print(f"After the pages: {psutil.Process(services[-1].process.pid).memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
