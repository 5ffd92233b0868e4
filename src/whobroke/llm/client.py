"""One question to a chat model, through the makers' own clients. Whatever goes wrong is a reply with a `problem`."""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Final, NamedTuple

from whobroke.llm.providers import PROVIDERS
from whobroke.model.errors import InputError
from whobroke.model.run import Call, Usage
from whobroke.model.settings import Price
from whobroke.model.text import shorten
from whobroke.pricing import call_cost

_MAX_TOKENS: Final = 4096
_UNFINISHED: Final = {
    **dict.fromkeys(("length", "max_tokens"), "the answer was cut off at the token limit"),
    **dict.fromkeys(("content_filter", "refusal"), "the model refused"),
}


class Reply(NamedTuple):
    text: str = ""
    problem: str | None = None
    usage: Usage | None = None


@dataclass
class Model:
    name: str
    """`provider:model`, or with `base_url` whatever that server calls it."""
    base_url: str | None = None
    api_key_env: str | None = None
    timeout: float = 60
    options: Mapping[str, Any] = field(default_factory=dict)
    retries: int = 2

    def __post_init__(self) -> None:
        provider, _, model = self.name.partition(":")
        self.provider, self.model = (provider, model) if provider in PROVIDERS and model else ("", self.name)
        self._takes_schema = self.provider != "anthropic"
        if not (self.provider or self.base_url):
            remedy = f"Write it as 'provider:model' ({', '.join(PROVIDERS)}), or give base_url."
            raise InputError(f"the model {self.name!r}", "nothing says where it is served", remedy)

    def connect(self) -> None:
        """Raises what would make every question fail, before anything is paid for."""
        _ = self._client

    @cached_property
    def _client(self) -> Any:
        if not find_spec("anthropic" if self.provider == "anthropic" else "openai"):
            raise InputError(
                self.name, "no model client is installed", "Install the extra: pip install 'whobroke[llm]'."
            )
        # A provider's key goes to another address only if the user names it for that.
        variable = self.api_key_env or (None if self.base_url else PROVIDERS[self.provider].key)
        if variable and not os.environ.get(variable):
            raise InputError(self.name, f"{variable} is not set", "Put the model's API key in that variable.")
        url, key = self.base_url or PROVIDERS[self.provider].url, os.environ[variable] if variable else "none"
        if self.provider == "anthropic":
            from anthropic import Anthropic

            return Anthropic(base_url=url, api_key=key, timeout=self.timeout, max_retries=self.retries)
        from openai import OpenAI

        return OpenAI(base_url=url, api_key=key, timeout=self.timeout, max_retries=self.retries)

    def ask(self, instructions: str, text: str, schema: Mapping[str, Any]) -> Reply:
        """A server may ignore `schema`, so the instructions must state it too."""
        client, with_schema = self._client, self._takes_schema
        try:
            if self.provider == "anthropic":
                return self._messages(client, instructions, text)
            try:
                return self._chat(client, instructions, text, schema if with_schema else None)
            except Exception as error:
                if not with_schema or getattr(error, "status_code", None) not in (400, 422):
                    raise
            reply = self._chat(client, instructions, text, None)
            self._takes_schema = False
            return reply
        except Exception as error:
            return Reply(problem=shorten(self._explained(error).replace(client.api_key, "[redacted]"), 300))

    def _explained(self, error: Exception) -> str:
        if status := getattr(error, "status_code", None):
            return f"the server answered {status}: {_message(getattr(error, 'body', ''))}"
        return {
            "APITimeoutError": f"no answer within {self.timeout:g} s",
            "APIConnectionError": "the server cannot be reached",
        }.get(type(error).__name__, f"the server's answer is no chat completion ({type(error).__name__})")

    def _chat(self, client: Any, instructions: str, text: str, schema: Mapping[str, Any] | None) -> Reply:
        limits = "max_completion_tokens", "max_tokens"  # OpenAI takes only the first, and many others only the second.
        extra: dict[str, Any] = {} if self.options.keys() & limits else {limits[self.provider != "openai"]: _MAX_TOKENS}
        if schema:
            shape = {"name": "answer", "schema": schema, "strict": True}
            extra["response_format"] = {"type": "json_schema", "json_schema": shape}
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
        answer = client.chat.completions.create(
            model=self.model, messages=messages, extra_body=extra | {**self.options}
        )
        choice = answer.choices[0] if answer.choices else None
        if error := getattr(answer, "error", None) or getattr(choice, "error", None):
            return Reply(problem=shorten(f"the server answered 200 with an error: {_message(error)}", 300))
        usage = answer.usage and _usage(answer.usage.prompt_tokens, answer.usage.completion_tokens)
        if choice is None:
            return Reply(problem="the server answered 200 with no choices", usage=usage)
        return _reply(choice.message.content, "refusal" if choice.message.refusal else choice.finish_reason, usage)

    def _messages(self, client: Any, instructions: str, text: str) -> Reply:
        answer = client.messages.create(
            model=self.model,
            max_tokens=_MAX_TOKENS,
            system=instructions,
            messages=[{"role": "user", "content": text}],
            extra_body={**self.options},
        )
        if error := getattr(answer, "error", None):
            return Reply(problem=shorten(f"the server answered 200 with an error: {_message(error)}", 300))
        said = "".join(block.text for block in answer.content if block.type == "text")
        return _reply(said, answer.stop_reason, _usage(answer.usage.input_tokens, answer.usage.output_tokens))

    def cost(self, reply: Reply, prices: dict[str, Price]) -> float | None:
        """A request that failed with no usage is not billed."""
        if reply.problem and not reply.usage:
            return 0.0
        now = time.time_ns()
        call = Call("model", self.model, -1, now, now, usage=reply.usage, provider=self.provider or None)
        return call_cost(call, prices)


def without_thinking(answer: str) -> str:
    return re.sub(r"(?s)\A\s*<think>.*?(?:</think>|\Z)", "", answer)


def _usage(read: object, written: object) -> Usage:
    return Usage(read if type(read) is int else None, written if type(written) is int else None)


def _reply(text: object, finish: str | None, usage: Usage | None) -> Reply:
    if problem := _UNFINISHED.get(finish or ""):
        return Reply(problem=problem, usage=usage)
    if not isinstance(text, str) or not text.strip():
        return Reply(problem="the answer was empty", usage=usage)
    return Reply(text, None, usage)


def _message(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("message") or body.get("error") or body.get("detail")):
        body = inner
    return str(body)
