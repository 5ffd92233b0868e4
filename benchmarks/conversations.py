"""Writes traffic whose text is real and repeats as real traffic does, on a simulated timeline.

Each model call carries the same system prompt, the same tool definitions and the whole conversation so far. The turns
are recorded runs: JSON Lines with `input`, `output` and perhaps `steps` of `said`, `tool`, `arguments` and `result`.
"""

import gzip
import json
import random
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks.history import messages, pairs, write_spans
from benchmarks.simulation.traffic import START
from whobroke.model.clock import DAY, SECOND

_AT_ONCE, _MOST_TURNS = 200, 16
"""So many conversations are going on, so the turns of one are seldom in the same batch of spans."""


def write_conversations(path: Path, recordings: Path, runs: int, runs_per_day: int = 2000) -> int:
    """Returns the number of spans."""
    with gzip.open(recordings, "rt", encoding="utf-8") as file:
        recorded = [row for row in map(json.loads, file) if row.get("output")]
    (rng := random.Random(0)).shuffle(recorded)
    turns = islice(_turns(recorded, rng, runs_per_day), runs)
    return write_spans(path, (span for turn in turns for span in turn))


def _turns(recorded: list[dict], rng: random.Random, runs_per_day: int) -> Iterator[list[dict]]:
    def prose(size: int) -> str:
        return " ".join(row["input"] for row in rng.sample(recorded, 200))[:size]

    names = sorted({step["tool"] for row in recorded for step in row.get("steps", ())})[:24]
    tools = json.dumps([{"type": "function", "name": name, "description": prose(250)} for name in names])
    system = json.loads(messages(system=prose(6000)))
    going: dict[int, tuple[str, list[dict]]] = {}
    for number, row in enumerate(cycle(recorded)):
        seat = rng.randrange(_AT_ONCE)
        if seat not in going or rng.random() < 1 / _MOST_TURNS:
            earlier = [] if seat in going else rng.sample(recorded, rng.randrange(_MOST_TURNS))
            said = [m for each in earlier for m in json.loads(messages(user=each["input"], assistant=each["output"]))]
            going[seat] = f"{rng.getrandbits(64):016x}", system + said
        yield list(_spans(row, *going[seat], tools, START + number * DAY // runs_per_day, rng))


def _spans(row: dict, conversation: str, history: list[dict], tools: str, start: int, rng: random.Random):
    trace, root, agent, now = f"{rng.getrandbits(128):032x}", *(f"{rng.getrandbits(64):016x}" for _ in "ab"), start

    def span(name: str, attributes: dict, own: str = "", parent: str = agent) -> dict:
        nonlocal now
        began, now = start if own else now, now + int(rng.lognormvariate(0, 0.3) * SECOND) * (not own)
        return {
            "traceId": trace,
            "spanId": own or f"{rng.getrandbits(64):016x}",
            **({"parentSpanId": parent} if parent else {}),
            "name": name,
            "startTimeUnixNano": str(began),
            "endTimeUnixNano": str(now),
            "attributes": pairs({"gen_ai.operation.name": name.partition(" ")[0]} | attributes),
        }

    def chat(said: str) -> dict:
        asked, answer = json.dumps(history), messages(assistant=said)
        history.extend(json.loads(answer))
        usage = {"gen_ai.usage.input_tokens": len(asked + tools) // 4, "gen_ai.usage.output_tokens": len(said) // 4 + 1}
        texts = {"gen_ai.input.messages": asked, "gen_ai.tool.definitions": tools, "gen_ai.output.messages": answer}
        return span("chat", {"gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4.1-mini"} | usage | texts)

    history += json.loads(messages(user=row["input"]))
    for step in row.get("steps", ())[:10]:
        yield chat(step["said"])
        call = {f"gen_ai.tool.call.{name}": json.dumps(step[name]) for name in ("arguments", "result")}
        yield span(f"execute_tool {step['tool']}", {"gen_ai.tool.name": step["tool"]} | call)
        history += json.loads(messages(tool=json.dumps(step["result"])))
    yield chat(row["output"])
    said = {
        "gen_ai.input.messages": messages(user=row["input"]),
        "gen_ai.output.messages": messages(assistant=row["output"]),
    }
    yield span("invoke_agent assistant", {"gen_ai.agent.name": "assistant"} | said, agent, root)
    yield span("invoke_workflow job", {"gen_ai.workflow.name": "job", "gen_ai.conversation.id": conversation}, root, "")
