"""Asks a chat model one question, through its maker's own client. Whatever goes wrong is a reply with a `problem`."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from whobroke.ingest.privacy import outgoing
from whobroke.llm import ollama
from whobroke.llm.connection import Connection, connect
from whobroke.llm.providers import PROVIDERS, split_name
from whobroke.llm.replies import Reply, error_message, from_anthropic_message, from_chat_completion
from whobroke.llm.request import RequestFields
from whobroke.model.errors import InputError
from whobroke.model.run import Call, Usage
from whobroke.model.settings import Price
from whobroke.model.text import listing, shorten
from whobroke.pricing import call_cost


@dataclass
class Model:
    name: str
    """`provider:model`, or with `base_url` whatever that server calls it."""
    base_url: str | None = None
    api_key_env: str | None = None
    timeout: float = 60
    options: Mapping[str, Any] = field(default_factory=dict)
    retries: int = 2
    max_tokens: int = 4096
    """Of the answer."""

    def __post_init__(self) -> None:
        self.provider, self.model = split_name(self.name)
        if not (self.provider or self.base_url):
            remedy = f"Write it as 'provider:model' ({', '.join(PROVIDERS)}), or give base_url."
            raise InputError(f"the model {self.name!r}", "nothing says where it is served", remedy)
        self._fields = RequestFields.first_guess(self.provider, self.model, self.max_tokens, self.options)
        self._ollama = self._ollama_chat() if self.provider == "ollama" and not self.base_url else None

    def connect(self) -> None:
        """Raises what would make every question fail, before anything is paid for."""
        _ = self._connection

    @cached_property
    def _connection(self) -> Connection:
        served = self.provider, self.base_url, self.api_key_env
        return connect(self.name, *served, timeout=self.timeout, retries=self.retries)

    def ask(self, instructions: str, text: str, schema: Mapping[str, Any]) -> Reply:
        """A server may ignore `schema`, so the instructions must state it too."""
        client, secrets = self._connection
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": outgoing(text)}]
        try:
            reply = self._reply(client, messages, schema)
        except Exception as error:
            reply = Reply(problem=self._explained(error))
        if not (problem := reply.problem):
            return reply
        for secret in secrets:
            problem = problem.replace(secret, "[redacted]")
        return reply._replace(problem=shorten(problem, 300))

    def cost(self, reply: Reply, prices: dict[str, Price]) -> float | None:
        """A request that failed with no usage is not billed."""
        if reply.problem and not reply.usage:
            return 0.0
        now = time.time_ns()
        call = Call("model", self.model, -1, now, now, usage=reply.usage, provider=self.provider or None)
        return call_cost(call, prices)

    def has_price(self, prices: dict[str, Price]) -> bool:
        return self.cost(Reply(usage=Usage(1, 1)), prices) is not None

    def _reply(self, client: Any, messages: list[dict[str, str]], schema: Mapping[str, Any]) -> Reply:
        if self._ollama:
            return self._ollama.ask(client, messages, schema)
        answer = self._accepted_answer(client, messages, schema)
        served_by = str(getattr(answer, "model", None) or "")[:200]
        if self.provider == "anthropic":
            return from_anthropic_message(answer)._replace(served_by=served_by)
        if getattr(answer, "system_fingerprint", None) != ollama.FINGERPRINT:
            return from_chat_completion(answer)._replace(served_by=served_by)
        # The server has turned out to be Ollama, so this answer may rest on only a part of the prompt.
        try:
            reply = (chat := self._ollama_chat()).ask(client, messages, schema)
        except Exception as error:
            if _status(error) not in (401, 403, 404, 405):
                raise
            return ollama.unless_shortened(from_chat_completion(answer), messages)
        self._ollama = chat
        return reply

    def _ollama_chat(self) -> ollama.OllamaChat:
        return ollama.OllamaChat(self.model, self._fields.max_tokens, self._fields.options)

    def _accepted_answer(self, client: Any, messages: list[dict[str, str]], schema: Mapping[str, Any]) -> Any:
        """A request that is refused for its fields is not billed. The fields that work are kept for the next one."""
        fields = self._fields
        while True:
            try:
                answer = self._send(client, messages, fields.body(schema))
            except Exception as error:
                complaint = str(getattr(error, "body", ""))
                if _status(error) not in (400, 422) or not (changed := fields.after_refusal(complaint)):
                    raise
                fields = changed
                continue
            before, self._fields = self._fields, fields
            if dropped := sorted(before.options.keys() - fields.options.keys()):
                message = "The model %s refuses the option %s, so it is asked without."
                logging.getLogger("whobroke").warning(message, self.name, listing(dropped))
            return answer

    def _send(self, client: Any, messages: list[dict[str, str]], body: dict[str, Any]) -> Any:
        if self.provider != "anthropic":
            return client.chat.completions.create(model=self.model, messages=messages, extra_body=body)
        system, *others = messages
        return client.messages.create(
            model=self.model, max_tokens=self.max_tokens, system=system["content"], messages=others, extra_body=body
        )

    def _explained(self, error: Exception) -> str:
        if 300 <= _status(error) < 400:
            return f"the server answered {_status(error)}, and redirects are not followed; give its final address"
        if _status(error):
            return f"the server answered {_status(error)}: {error_message(getattr(error, 'body', ''))}"
        return {
            "APITimeoutError": f"no answer within {self.timeout:g} s",
            "APIConnectionError": "the server cannot be reached",
        }.get(type(error).__name__, f"the server's answer is no chat completion ({type(error).__name__})")


def _status(error: Exception) -> int:
    return getattr(error, "status_code", None) or 0
