"""Reads a chat log in the OpenAI message format. The steps are numbered as the messages are."""

import gzip
import io
import json
import re
import unicodedata
import zlib
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, Any, Final

from whobroke.ingest.dialects.failures import error_in_result
from whobroke.ingest.dialects.messages import Message, as_message
from whobroke.ingest.formats.documents import Documents
from whobroke.ingest.formats.source import MAX_DOCUMENT, Source
from whobroke.ingest.jsontext import as_name, parsed
from whobroke.model.errors import InputError
from whobroke.model.path import Path, Step
from whobroke.model.run import Call, Run, Turn
from whobroke.model.text import short_id

MAX_MESSAGES: Final = 200_000
_ROLE: Final = re.compile(r'"role"\s*:', re.IGNORECASE)
_LISTS: Final = ("messages", "history", "conversation", "chat_history")
_PEOPLE: Final = ("user", "human", "customer")
_REMEDY: Final = (
    'A transcript is a JSON array of messages such as {"role": "assistant", "name": "writer", "content": "…"}.'
)


def read_transcript(raw: IO[bytes], name: str) -> Path | None:
    """None if the stream holds something else. It must be seekable, and is left at its start."""
    try:
        stream = gzip.GzipFile(fileobj=raw) if _head(raw)[:2] == b"\x1f\x8b" else raw
        encoding = json.detect_encoding(head := _head(stream))
        if not _ROLE.search(head.decode(encoding, "replace")):
            return None
        text = io.TextIOWrapper(stream, encoding, errors="replace")
        try:
            rows = _rows(text, Source(name))
        finally:
            text.detach()
        return _Reader(f"{name}#{short_id(rows)}").read(rows) if rows else None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return None  # The reader of traces says what is wrong with it.
    finally:
        raw.seek(0)


def _head(stream: IO[bytes] | gzip.GzipFile) -> bytes:
    head = stream.read(2**18)
    stream.seek(0)
    return head


def _rows(text: io.TextIOWrapper, source: Source) -> list[dict[str, Any]] | None:
    """A message that cannot be read would shift the numbers of all after it, so it is an error."""
    rows: list[dict[str, Any]] = []
    whole = False
    for document in Documents(text, source, lambda _: None):
        document = _lowered(document)
        inner = next((document[key] for key in _LISTS if isinstance(document.get(key), list)), None)
        if not rows and not ("role" in document or (inner and "role" in _lowered(inner[0]))):
            return None
        if whole or (rows and inner is not None and "role" not in document):
            raise InputError(source.place, "a second conversation begins here", "Give one conversation to a file.")
        whole = "role" not in document and inner is not None
        for row in map(_lowered, inner or ()) if whole else [document]:
            if not isinstance(row.get("role"), str):
                raise InputError(source.place, f"message {len(rows)} has no role", _REMEDY)
            rows.append(row)
        if len(rows) > MAX_MESSAGES or source.size > MAX_DOCUMENT:
            cause = f"has more than {MAX_MESSAGES:,} messages or {MAX_DOCUMENT >> 20} MiB"
            raise InputError(source.name, cause, "Give the part that is in question.")
    if broken := [each for each in source.skipped.examples if "JSON" in each and "not a JSON object" not in each]:
        place, _, cause = broken[0].rpartition(": ")
        raise InputError(place, cause, _REMEDY)
    return rows


def _name(value: Any) -> str:
    return unicodedata.normalize("NFKC", as_name(value) or "").strip()


def _lowered(row: Any) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in row.items()} if isinstance(row, dict) else {}


class _Reader:
    def __init__(self, name: str) -> None:
        self._run = Run(id=name, workflow="transcript", start=0, end=0, turns=[], calls=[], handoffs=[], agents=[])
        self._steps: list[Step] = []
        self._waiting: dict[str | None, deque[Step]] = {}
        self._heard: Any = None

    def read(self, rows: list[dict[str, Any]]) -> Path:
        messages = [_message(row) for row in rows]
        speakers = [_name(row.get("name")) or m.role for row, m in zip(rows, messages, strict=True)]
        people = _people(speakers, messages)
        for number, (row, message, speaker) in enumerate(zip(rows, messages, speakers, strict=True)):
            if answers := list(_answers(row, message)):
                for call_id, result, failed in answers:
                    self._answer(number, call_id, as_name(row.get("name")), result, failed)
            elif message.role == "system":
                self._add(Step("system", speaker, -1, number, "", message.text))
            elif speaker in people:
                self._add(Step("request", speaker, -1, number, "", message.text))
                self._run.input = message.text if self._run.input is None else self._run.input
                self._heard = message.text
            else:
                self._spoke(number, speaker, message)
        said = [step for step in self._steps if step.kind in ("message", "request")]
        for step, following in pairwise(said):
            if step.kind == following.kind == "message" and step.agent != following.agent:
                step.name = following.agent
        run, by_kind = self._run, {kind: [s for s in self._steps if s.kind == kind] for kind in ("message", "tool")}
        names = [step.agent for step in self._steps if step.kind != "system" and step.agent]
        run.agents = [name for name, before in zip(names, [None, *names], strict=False) if name != before]
        run.end = len(rows)
        return Path(run, self._steps, by_kind["message"], by_kind["tool"], is_transcript=True)

    def _add(self, step: Step) -> Step:
        step.number = step.time
        self._steps.append(step)
        return step

    def _spoke(self, number: int, speaker: str, message: Message) -> None:
        turns = self._run.turns
        if not turns or turns[-1].agent != speaker or self._steps[-1].kind == "request":
            turns.append(Turn(speaker, number, number, input=self._heard))
        turns[-1].end, index = number, len(turns) - 1
        calls = [Call("tool", each.name, index, number, number, arguments=each.arguments) for each in message.requests]
        if message.text or not calls:
            self._add(Step("message", speaker, index, number, "", message.text, call=next(iter(calls), None)))
            turns[-1].output = self._heard = message.text
        for request, call in zip(message.requests, calls, strict=True):
            self._run.calls.append(call)
            step = self._add(Step("tool", speaker, index, number, call.name, call=call))
            self._waiting.setdefault(as_name(request.id), deque()).append(step)

    def _answer(self, number: int, call_id: str | None, name: str | None, result: Any, failed: bool) -> None:
        """To the call with that id, or else to the oldest that waits, or else to one that the log does not show."""
        key = call_id if call_id in self._waiting else next(iter(self._waiting), "")
        if key in self._waiting:
            step = self._waiting[key].popleft()
            if not self._waiting[key]:
                del self._waiting[key]
        else:
            turns, call = self._run.turns, Call("tool", name or "a tool", len(self._run.turns) - 1, number, number)
            step = self._add(Step("tool", turns[-1].agent if turns else "", call.turn, number, call.name, call=call))
        assert step.call
        step.content = step.call.result = parsed(result)
        step.error = step.call.error = (str(result)[:300] or "error") if failed else error_in_result(result)


def _message(row: dict[str, Any]) -> Message:
    content, legacy = row.get("content"), row.get("function_call")
    if not isinstance(content, str | list):
        content = row.get("refusal") or "" if content is None else json.dumps(content)
    calls = row.get("tool_calls") or ([legacy] if legacy else [])
    message = as_message({"role": _name(row["role"]), "content": content, "tool_calls": calls})
    assert message
    return message


def _answers(row: dict[str, Any], message: Message) -> Iterator[tuple[str | None, Any, bool]]:
    if message.role in ("tool", "function"):
        yield (
            as_name(row.get("tool_call_id")),
            message.text,
            row.get("is_error") is True or row.get("status") == "error",
        )
    for part in row["content"] if isinstance(row.get("content"), list) else ():
        if isinstance(part, dict) and part.get("type") == "tool_result" and message.role != "tool":
            said = _message({"role": "tool", "content": part.get("content")}).text
            yield as_name(part.get("tool_use_id")), said, part.get("is_error") is True


def _people(speakers: list[str], messages: list[Message]) -> set[str]:
    """In a group chat, other agents have the role `user` too. A person is called so, or opens the conversation."""
    spoken = [
        (name, message.role) for name, message in zip(speakers, messages, strict=True) if message.role != "system"
    ]
    agents = {name for name, role in spoken if role != "user"}
    opener = {name for name, _ in spoken[:1]} if agents else set()
    return ({name for name, _ in spoken if name.lower() in _PEOPLE} | opener) - agents
