"""Simulates a timetable desk with no scores. `assistant` looks up a ferry and tells the traveller when it sails.

In the third week, `find_sailing` begins to return the sailing of another day for some requests. Nothing fails, nothing
is slower, and nothing is deployed.
"""

import gzip
import json
import random
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from typing import Final

from whobroke.demo.recorder import Recorder, messages
from whobroke.model.clock import DAY, parse_time

_DAYS, _RUNS_PER_DAY, _ONSET = 17, 70, 15.3
_FIRST_DAY: Final = date(2026, 6, 1)
_PORTS: Final = ("Naxos", "Visby", "Bastia", "Mariehamn", "Stornoway", "Split", "Nanaimo", "Picton")
_QUESTIONS: Final = (
    "When does the ferry to {to} leave on {day}?",
    "Is there a boat to {to} on {day}, and what does it cost?",
    "We want to cross to {to} on {day}. What time is that?",
)


def record(path: Path, progress: Callable[[str, int, int], None]) -> None:
    rng, day, start = random.Random(3), 0.0, parse_time(f"{_FIRST_DAY}T00:00:00Z")
    with gzip.open(path, "wt", compresslevel=3, encoding="utf-8") as file:
        recorder = Recorder(file, "simulated-timetable-desk", rng)
        while (day := day + rng.expovariate(_RUNS_PER_DAY)) < _DAYS:
            progress("Simulating", int(day * 24), _DAYS * 24)
            recorder.now = start + int(day * DAY)
            _answer(recorder, rng, day)
        recorder.close()


def _answer(recorder: Recorder, rng: random.Random, day: float) -> None:
    wanted = _FIRST_DAY + timedelta(int(day) + rng.randint(2, 60))
    asked = {"to": rng.choice(_PORTS), "day": str(wanted)}
    is_wrong = rng.random() < (0.3 if day >= _ONSET else 0.01)
    sailing = asked | {
        "day": str(wanted + timedelta(rng.randint(1, 6) * is_wrong)),
        "leaves": f"{rng.randint(10, 21)}:{rng.choice(('15', '30', '45'))}",
        "euros": rng.randint(32, 95),
    }
    answer = "The ferry to {to} leaves at {leaves} on {day}. A ticket costs {euros} euros.".format(**sailing)
    turn = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "assistant",
        "gen_ai.input.messages": messages("user", rng.choice(_QUESTIONS).format(**asked)),
        "gen_ai.output.messages": messages("assistant", answer),
    }
    call = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "find_sailing",
        "gen_ai.tool.call.arguments": json.dumps(asked),
        "gen_ai.tool.call.result": json.dumps(sailing),
    }
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-6-luna",
        "gen_ai.usage.input_tokens": rng.randint(500, 700),
        "gen_ai.usage.output_tokens": rng.randint(25, 40),
    }
    with recorder.span("invoke_agent assistant", turn) as agent:
        for name, attributes in (("execute_tool find_sailing", call), ("chat gpt-6-luna", chat)):
            with recorder.span(name, attributes, agent):
                recorder.wait(0.5 * rng.lognormvariate(0, 0.3))
