"""The support assistant as eight agents in a line, which share one state."""

from pathlib import Path

import parts
from library import Library

from whobroke import agent, tool

ROUTES = dict(zip(("docs", "diagnostics", "logs"), parts.INTENTS.values(), strict=True))


class Eight:
    def __init__(self, library: Library, model: parts.Model, log: Path) -> None:
        self._library, self._model, self._log = library, model, log

    def answer(self, question: str) -> dict:
        state = {"question": question}
        for step in (
            self.router,
            self.classifier,
            self.retriever,
            self.ranker,
            self.summariser,
            self.tool_caller,
            self.generator,
            self.validator,
        ):
            state |= step(state)
        return {"answer": state["answer"], "sources": state["sources"]}

    def _choose(self, instruction: str, question: str, choices: dict[str, str]) -> str:
        said = self._model.say(f"{instruction} Answer with one word: {', '.join(choices)}.", question, 6)
        return self._library.nearest(f"{question} {said}", choices)

    @agent
    def router(self, state: dict) -> dict:
        return {"route": self._choose("Where should this request go?", state["question"], ROUTES)}

    @agent
    def classifier(self, state: dict) -> dict:
        return {"intent": self._choose("What kind of request is this?", state["question"], parts.INTENTS)}

    @agent
    def retriever(self, state: dict) -> dict:
        return {"found": tool("search")(self._library.search)(state["question"])}

    @agent
    def ranker(self, state: dict) -> dict:
        return {"passages": tool("rerank")(self._library.rerank)(state["question"], state["found"])}

    @agent
    def summariser(self, state: dict) -> dict:
        return {"summary": self._model.say("Summarise this text.", parts.material(state["passages"], {}) or "-", 48)}

    @agent
    def tool_caller(self, state: dict) -> dict:
        if state["intent"] == "how_to":
            return {"facts": {}}
        health = tool(parts.diagnostics)()
        with tool("logs", input={"question": state["question"]}) as step:
            step.output = parts.logs(state["question"], self._log)
        return {"facts": {"diagnostics": health, "logs": step.output}}

    @agent
    def generator(self, state: dict) -> dict:
        notes = f"{state['summary']}\n{parts.material(state['passages'], state['facts'])}"
        text = self._model.say("Answer the question from the notes.", f"{notes}\n\nQuestion: {state['question']}", 48)
        return {
            "answer": text,
            "sources": [*dict.fromkeys(each["page"] for each in state["passages"]), *state["facts"]],
        }

    @agent
    def validator(self, state: dict) -> dict:
        asked = f"Question: {state['question']}\nAnswer: {state['answer']}\nIs the answer acceptable?"
        said = self._model.say("You check answers. Say yes or no.", asked, 4)
        return {"valid": not said.lower().startswith("no")}
