"""The support assistant as two agents: one gathers, and one writes."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import parts
from cachetools import TTLCache
from library import Library
from msgspec import Meta

from whobroke import agent, tool
from whobroke.guard import cached_on_timeout, disclaim_empty, retry_on_schema


@dataclass
class Reply:
    answer: Annotated[str, Meta(min_length=12)]
    sources: list[str]


class Two:
    def __init__(self, library: Library, model: parts.Model, log: Path, fault: str | None = None) -> None:
        self._library, self._model, self._log, self._fault = library, model, log, fault
        self._replies = TTLCache(1000, 3600)
        self._search = tool("search")(disclaim_empty("The documentation says nothing on this.")(library.search))
        self._diagnostics = tool("diagnostics")(cached_on_timeout(5, max_age=300)(parts.diagnostics))
        self._logs = tool("logs")(cached_on_timeout(0.8, max_age=300)(lambda question: parts.logs(question, log)))
        self._pool = ThreadPoolExecutor(2)

    def answer(self, question: str) -> dict:
        return self.executor(self.orchestrator(question))

    @tool
    def rerank(self, question: str, found: list[dict]) -> list[dict]:
        time.sleep(2 if self._fault == "slow-tool" else 0)
        return self._library.rerank(question, found)

    @agent
    def orchestrator(self, question: str) -> dict:
        intent = self._library.nearest(question, parts.INTENTS)
        wanted = {} if intent == "how_to" else {"diagnostics": [self._diagnostics], "logs": [self._logs, question]}
        pending = {name: self._pool.submit(copy_context().run, *call) for name, call in wanted.items()}
        found = self._search(question)
        passages = self.rerank(question, found.value) if found.value else []
        answers = {name: future.result() for name, future in pending.items()}
        brief = {
            "question": question,
            "intent": intent,
            "passages": passages,
            "facts": {name: each.value for name, each in answers.items() if each.value is not None},
            "caveats": [each.note for each in (found, *answers.values()) if each.degraded],
        }
        return {key: value for key, value in brief.items() if (self._fault, key) != ("dropped-field", "passages")}

    @agent
    def executor(self, brief: dict) -> dict:
        """It cites only what it was given. A reply is kept for an hour, for the same question and tool data."""
        passages, facts = brief.get("passages", []), brief["facts"]
        notes = parts.material(passages, facts)
        if (key := (brief["question"].casefold(), notes)) in self._replies:
            return self._replies[key]
        sources = [*dict.fromkeys(each["page"] for each in passages), *facts]

        @retry_on_schema(Reply, example=Reply("Run `whobroke doctor` first.", []))
        def write(prompt: str) -> dict:
            return {"answer": self._model.say("Answer the question from the notes.", prompt, 48), "sources": sources}

        written = write(f"{notes}\n\nQuestion: {brief['question']}")
        text = written.note if written.degraded else written.value.answer
        reply = {"answer": " ".join([*brief["caveats"], text]), "sources": sources}
        if not (written.degraded or brief["caveats"]):
            self._replies[key] = reply
        return reply
