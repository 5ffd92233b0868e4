"""Talks to Ollama through its own chat API.

Ollama's OpenAI-compatible API drops the part of a prompt that does not fit its context, which is 4,096 tokens on most
machines, and answers as if nothing had happened. Its own API can be given a larger context, and told to refuse instead.
"""

from collections.abc import Mapping
from typing import Any, Final

from whobroke.llm.replies import Reply, error_inside_200, reply_of
from whobroke.model.run import Usage

FINGERPRINT: Final = "fp_ollama"
"""The `system_fingerprint` of its OpenAI-compatible answers."""
_SAMPLING: Final = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "stop")
_BYTES_A_TOKEN: Final = 2


class OllamaChat:
    def __init__(self, model: str, max_tokens: int, options: Mapping[str, Any]) -> None:
        """`options` has the names of OpenAI's API, as for any other server."""
        self._model, self._max_tokens, self._context = model, max_tokens, 4096
        self._sampling = {name: options[name] for name in _SAMPLING if name in options}
        if isinstance(stop := self._sampling.get("stop"), str):
            self._sampling["stop"] = [stop]
        effort = options.get("reasoning_effort") or (options.get("reasoning") or {}).get("effort")
        self._think = {"think": effort != "none" and effort} if effort else {}

    def ask(self, client: Any, messages: list[dict[str, str]], schema: Mapping[str, Any]) -> Reply:
        size = sum(len(message["content"].encode(errors="replace")) for message in messages)
        # Each new size makes Ollama load the model again, so the context only grows, and in large steps.
        needed = size // _BYTES_A_TOKEN + self._max_tokens
        self._context = context = max(self._context, 1 << (needed - 1).bit_length())
        options = self._sampling | {"num_ctx": context, "num_predict": self._max_tokens}
        body = {"model": self._model, "messages": messages, "format": schema, "options": options, **self._think}
        body |= {"stream": False, "truncate": False, "shift": False}
        root = str(client.base_url).rstrip("/").removesuffix("/v1")
        answer = client.post(f"{root}/api/chat", cast_to=object, body=body)
        if error := answer.get("error"):
            return error_inside_200(error)
        usage = Usage(answer.get("prompt_eval_count"), answer.get("eval_count"))
        return reply_of(answer["message"]["content"], answer.get("done_reason"), usage)


def unless_shortened(reply: Reply, messages: list[dict[str, str]]) -> Reply:
    """For an answer from behind a proxy that passes on only the OpenAI-compatible API.

    The count of tokens gives a shortened prompt away. It is less than the number of words, or it is the size of a
    context, or of half of one, give or take a few.
    """
    read = reply.usage.input if reply.usage else None
    words = sum(len(message["content"].split()) for message in messages)
    if read and (read < words or (read > 1000 and (read + 1) % 1024 < 6)):
        problem = f"Ollama read only {read:,} tokens of the prompt; raise OLLAMA_CONTEXT_LENGTH on its server"
        return Reply(problem=problem, usage=reply.usage)
    return reply
