"""A small simulated shop whose runs are dated by the real clock, for tests of what "now" means."""

import json
import random
import time

from tests.spans import T0, agent, chat, request, span, tool

HOUR, DAY = 3600, 86400
_random = random.Random(1)


def run(at, error=None, *, tool_name="search", model_seconds=1.0, scores=None, root=None, entry="answer"):
    """Four spans that start `at` seconds after 1970. `error` is the tool's, and fails the run."""
    start, trace = at - T0, f"{_random.getrandbits(128):032x}"
    model, took = model_seconds * _random.uniform(0.8, 1.25), _random.uniform(0.8, 1.2)
    end = start + model + took + 0.1
    events = [
        ("gen_ai.evaluation.result", {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": float(value)})
        for name, value in (scores or {}).items()
    ]
    return [
        span(1, 0, entry, start, end, root, trace=trace, error=error),
        agent(2, 1, "finder", start, end, "Where is it?", "It has shipped.", trace=trace, error=error, events=events),
        chat(3, 2, start, start + model, trace=trace),
        tool(4, 2, tool_name, start + model, start + model + took, trace=trace, error=error),
    ]


def crash(at, entry="answer"):
    """A run that fails before its first agent starts."""
    return [span(1, 0, entry, at - T0, at - T0 + 0.1, trace=f"{_random.getrandbits(128):032x}", error="KeyError: 'M'")]


def times(days, a_day, hours_ago=0.05):
    end = time.time() - hours_ago * HOUR
    return [end - days * DAY + number * DAY / a_day for number in range(1, int(days * a_day) + 1)]


def history(days=18, a_day=60, broken_days=0, share=0.3, hours_ago=0.05):
    """The tool fails in `share` of the runs of the last `broken_days`."""
    moments, chance = times(days, a_day, hours_ago), random.Random(2)
    onset = moments[-1] - broken_days * DAY
    return [run(at, "HTTP 500" if at > onset and chance.random() < share else None) for at in moments]


def body(runs, service="shop", **resource):
    return request([each for spans in runs for each in spans], {"service.name": service, **resource})


def write(path, runs, service="shop", **resource):
    path.write_text(
        "".join(json.dumps(body(runs[at : at + 100], service, **resource)) + "\n" for at in range(0, len(runs), 100))
    )
    return path.name
