"""Simulates a travel desk. `intake` briefs three specialists, and `itinerary` writes the answer.

In the third week someone shortens the prompt of `intake`, and it stops listing the traveller's requirements.
A specialist goes wrong when it misses a requirement, so all three get worse though none of them changed.
After the three weeks, the old prompt is put back.
"""

import gzip
import json
import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

from opentelemetry.trace import Span, StatusCode

from whobroke.demo.recorder import Recorder, messages
from whobroke.model.clock import DAY, parse_time

DAYS: Final = 21
_RUNS_PER_DAY: Final = 80
_START: Final = parse_time("2026-06-01T00:00:00Z")
_HARMLESS_EDIT, _REWRITE = 16.6, 17.42
_CITIES: Final = ("Lisbon", "Osaka", "Nairobi", "Lima", "Tallinn", "Hanoi", "Quebec", "Perth")
_NEEDS: Final = ("step-free access", "no night flights", "refundable fares", "a second passport", "vegan meals")
_TOOLS: Final = {"flights": "search_flights", "hotels": "search_hotels", "visas": "entry_rules"}


def record(path: Path, progress: Callable[[str, int, int], None], days: range = range(DAYS)) -> None:
    rng = random.Random(7 + days.start)
    with gzip.open(path, "wt", compresslevel=3, encoding="utf-8") as file:
        recorder = Recorder(file, "simulated-travel-desk", rng)
        for hour in range(days.start * 24, days.stop * 24):
            progress("Simulating", hour, days.stop * 24)
            rate = (
                _RUNS_PER_DAY
                * (1 + 0.6 * math.sin(2 * math.pi * (hour - 8) / 24))
                * (0.7 if hour // 24 % 7 >= 5 else 1.12)
            )
            day = hour / 24
            while (day := day + rng.expovariate(rate)) < (hour + 1) / 24:
                _Trip(recorder, rng, day).plan()
        recorder.close()


class _Trip:
    def __init__(self, recorder: Recorder, rng: random.Random, day: float) -> None:
        self._recorder, self._rng, self._day = recorder, rng, day
        self._city = rng.choice(_CITIES)
        self._needs = rng.sample(_NEEDS, rng.randint(1, 3))
        recorder.now = _START + int(day * DAY)

    def plan(self) -> None:
        rng, recorder = self._rng, self._recorder
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": "plan_trip",
            "app.channel": rng.choice(("web", "web", "app")),
            "app.trip": rng.choice(("business", "leisure")),
        }
        with recorder.span("invoke_workflow plan_trip", attributes) as root:
            brief = self._intake(root)
            start, ends, offers, right = recorder.now, [], {}, True
            for name in _TOOLS:
                recorder.now = start
                offers[name], fits = self._specialist(root, name, brief)
                right &= fits
                ends.append(recorder.now)
            recorder.now = max(ends)
            with self._agent(root, "itinerary", offers) as span:
                self._model(span, "gpt-6-luna", "Write the itinerary from the offers.", 900, 320)
                _say(span, f"Here is your trip to {self._city}, with flights, a hotel and entry rules.")
            self._score(root, "trip_correct", right)

    def _intake(self, root: Span) -> dict[str, Any]:
        rewritten = _REWRITE <= self._day < DAYS
        task = (
            "Sum the request up in one short paragraph."
            if rewritten
            else "List every requirement that the traveller states."
        )
        prompt = f"You take in travel requests. This one is for {self._city}. {task} Answer in JSON."
        with self._agent(root, "intake", f"I need a trip to {self._city} with {' and '.join(self._needs)}.") as span:
            self._model(span, "gpt-6-luna", prompt, 700, 120)
            brief: dict[str, Any] = {"destination": self._city, "requirements": self._needs}
            if rewritten and self._rng.random() < 0.85:
                brief |= {"requirements": [], "summary": f"The traveller would like a pleasant trip to {self._city}."}
            _say(span, brief)
        return brief

    def _specialist(self, root: Span, name: str, brief: dict[str, Any]) -> tuple[str, bool]:
        polite = " Use a friendly tone." if name == "hotels" and self._day >= _HARMLESS_EDIT else ""
        with self._agent(root, name, brief) as span:
            self._tool(span, _TOOLS[name])
            self._model(
                span, "gpt-6.2-sol", f"You arrange {name}. Meet every requirement in the brief.{polite}", 1500, 200
            )
            missed = sum(need not in brief["requirements"] for need in self._needs)
            fits = self._rng.random() < 0.96 * 0.78**missed
            _say(span, {"offer": (offer := f"The best {name} option for {self._city}.")})
            self._score(span, "meets_requirements", fits)
        return offer, fits

    @contextmanager
    def _agent(self, root: Span, name: str, given: Any) -> Iterator[Span]:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "gen_ai.input.messages": messages("user", given),
        }
        with self._recorder.span(f"invoke_agent {name}", attributes, root) as span:
            yield span

    def _model(self, agent: Span, model: str, prompt: str, read: int, written: int) -> None:
        read, written = (round(count * self._rng.lognormvariate(0, 0.25)) for count in (read, written))
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": model,
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": prompt}]),
            "gen_ai.usage.input_tokens": read,
            "gen_ai.usage.output_tokens": written,
        }
        with self._recorder.span(f"chat {model}", attributes, agent):
            self._recorder.wait((0.3 + written / 110) * self._rng.lognormvariate(0, 0.2))

    def _tool(self, agent: Span, name: str) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": json.dumps({"city": self._city}),
        }
        failed = True
        while failed:
            with self._recorder.span(f"execute_tool {name}", attributes, agent) as span:
                self._recorder.wait(0.4 * self._rng.lognormvariate(0, 0.4))
                if failed := self._rng.random() < 0.015:
                    span.set_status(StatusCode.ERROR, "TimeoutError: the supplier did not answer")

    def _score(self, span: Span, name: str, passed: bool) -> None:
        if self._rng.random() < 0.7:
            result: dict[str, Any] = {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": float(passed)}
            span.add_event("gen_ai.evaluation.result", result, self._recorder.now)


def _say(span: Span, payload: Any) -> None:
    span.set_attribute("gen_ai.output.messages", messages("assistant", payload))
