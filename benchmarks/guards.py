"""What a guard's checks cost, against one span of the OpenTelemetry SDK with no attribute and no exporter.

python -m benchmarks.guards
"""

import timeit
from collections.abc import Callable

from opentelemetry.sdk.trace import TracerProvider

from whobroke.guard import Guard

LIMITS = {"max_hops": 10**9, "edges": [("a", "b")], "budget_usd": 1e6, "budget_tokens": 10**12, "budget_seconds": 1e6}


def microseconds(action: Callable[[], object]) -> float:
    return min(timeit.repeat(action, number=5000, repeat=15)) * 1e6 / 5000


def main() -> None:
    tracer, guard = TracerProvider().get_tracer("benchmark"), Guard(**LIMITS, writes={"pay": "customer:{id}"})

    def span() -> None:
        with tracer.start_as_current_span("step"):
            pass

    with guard.run() as run, Guard(**LIMITS, max_rounds=10**9, max_same_calls=10**9).run() as strict:
        checks = {
            "handoff": lambda: run.handoff("a", "b"),
            "handoff, looking for ping-pong": lambda: strict.handoff("a", "b"),
            "write": lambda: run.write("customer:7", agent="a"),
            "check": run.check,
            "charge": lambda: run.charge(usd=0.001, tokens=100),
            "tool that writes": lambda: run.tool("pay", {"id": 7}, agent="a"),
            "tool, looking for repeats": lambda: strict.tool("look", {"id": 7, "q": "text"}, agent="a"),
            "launch and settle": lambda: run.launch(20, usd_each=0.02).settle(),
        }
        print(f"{'one span':32}{(unit := microseconds(span)):6.1f} µs")
        for name, check in checks.items():
            print(f"{name:32}{(took := microseconds(check)):6.1f} µs{took / unit:6.2f} spans")


if __name__ == "__main__":
    main()
