"""Changes the fields of a request that a server has refused."""

import re
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

_OLD_LIMIT, _NEW_LIMIT = "max_tokens", "max_completion_tokens"
_TAKES_ONLY_NEW_LIMIT: Final = re.compile(r"gpt-[5-9]|^o\d")
_SAMPLING: Final = ("temperature", "top_p", "top_k")
_UNSUPPORTED: Final = re.compile("deprecated|support|not permitted|not allowed", re.IGNORECASE)


class RequestFields(NamedTuple):
    limit_name: str
    max_tokens: int
    with_schema: bool
    options: Mapping[str, Any]
    limit_is_renamed: bool = False

    @classmethod
    def first_guess(cls, provider: str, model: str, max_tokens: int, options: Mapping[str, Any]) -> "RequestFields":
        """A limit among the options replaces `max_tokens`, under either of its names."""
        given = next((name for name in (_NEW_LIMIT, _OLD_LIMIT) if options.get(name)), None)
        is_openai = provider == "openai" or (not provider and _TAKES_ONLY_NEW_LIMIT.search(model.lower()))
        name = _OLD_LIMIT if provider == "anthropic" else given or (_NEW_LIMIT if is_openai else _OLD_LIMIT)
        others = {key: value for key, value in options.items() if key != given}
        return cls(name, options[given] if given else max_tokens, provider != "anthropic", others)

    def body(self, schema: Mapping[str, Any]) -> dict[str, Any]:
        body: dict[str, Any] = {self.limit_name: self.max_tokens}
        if self.with_schema:
            shape = {"name": "answer", "schema": schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        return body | {**self.options}

    def after_refusal(self, complaint: str) -> "RequestFields | None":
        """What to try next, given the server's error. None if there is nothing left to change."""
        if _NEW_LIMIT in complaint and not self.limit_is_renamed:
            other = _OLD_LIMIT if self.limit_name == _NEW_LIMIT else _NEW_LIMIT
            return self._replace(limit_name=other, limit_is_renamed=True)
        refused = [name for name in _SAMPLING if name in self.options and name in complaint]
        if refused and _UNSUPPORTED.search(complaint):
            return self._replace(options={key: value for key, value in self.options.items() if key not in refused})
        return self._replace(with_schema=False) if self.with_schema else None
