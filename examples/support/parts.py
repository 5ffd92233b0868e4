"""What both designs use: the chat model, and the tools that look at the installation."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

from openai import OpenAI
from opentelemetry import trace

INTENTS = {
    "how_to": "A question on how to use a feature, an option, a command or a setting, or what it means.",
    "health": "Is my installation healthy? Check my version, my disk space, my machine or my setup.",
    "errors": "Something went wrong: my log shows an error, a failure, a refusal or a retry. Why did it fail?",
}


class Model:
    """Any OpenAI-compatible server. A small model rarely writes JSON, so it writes words and code gives them shape."""

    def __init__(self, url: str, name: str, key: str) -> None:
        self._client, self._name = OpenAI(base_url=url, api_key=key, timeout=120), name

    def say(self, system: str, user: str, most: int) -> str:
        """Whole sentences only. `most` tokens is a length to aim at, so reaching it is no fault."""
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": self._name}
        attributes["gen_ai.input.messages"] = json.dumps(messages)
        with trace.get_tracer("support").start_as_current_span(f"chat {self._name}", attributes=attributes) as span:
            reply = self._client.chat.completions.create(
                model=self._name, messages=messages, max_tokens=most, temperature=0
            )
            text = (reply.choices[0].message.content or "").strip()
            span.set_attribute("gen_ai.output.messages", json.dumps([{"role": "assistant", "content": text}]))
            if reply.usage:
                span.set_attribute("gen_ai.usage.input_tokens", reply.usage.prompt_tokens)
                span.set_attribute("gen_ai.usage.output_tokens", reply.usage.completion_tokens)
        whole = re.match(r".*[.!?](?=\s|$)", text, re.DOTALL)
        return whole[0] if whole else text


def diagnostics() -> dict:
    version = subprocess.run(
        [sys.executable, "-m", "whobroke", "--version"], capture_output=True, text=True, check=True
    )
    room = shutil.disk_usage(".").free > 2**30
    return {
        "whobroke": version.stdout.split()[-1],
        "sqlite": sqlite3.sqlite_version,
        "disk": "enough" if room else "low",
    }


def logs(question: str, path: Path) -> list[str]:
    """The two lines of the log that share most words with the question."""
    words = set(re.findall(r"\w{4,}", question.lower()))
    lines = path.read_text("utf-8").splitlines()
    return sorted(lines, key=lambda line: -len(words & set(re.findall(r"\w+", line.lower()))))[:2]


def material(passages: list[dict], facts: dict) -> str:
    return "\n".join([*(each["text"] for each in passages), *(f"{name}: {value}" for name, value in facts.items())])
