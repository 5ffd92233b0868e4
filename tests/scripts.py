"""Runs written as a script of turns, and then recorded as real OTLP spans."""

import json
from itertools import count
from typing import Any, NamedTuple

from tests.spans import agent, chat, pairs, span, tool


class Use(NamedTuple):
    name: str
    arguments: Any = None
    result: Any = None
    error: str | None = None


class Think(NamedTuple):
    read: int = 1000
    written: int = 50
    finish: str = "stop"


class Does:
    """One turn: what the agent does, in order, and what it then says. A turn within it is a delegate."""

    def __init__(self, name, *work, says=None, given=None, error=None):
        self.name, self.work, self.says, self.given, self.error = name, work, says, given, error


def spans_of(request, *turns, number=1, at=0, attributes=None):
    spans, ids, clock, trace = [], count(2), count(at + 1), str(number).ljust(31, "c") + "1"

    def record(turn, parent, given):
        own, start = next(ids), next(clock)
        for work in turn.work:
            if isinstance(work, Does):
                record(work, own, work.given)
            elif isinstance(work, Think):
                usage = {"input_tokens": work.read, "output_tokens": work.written}
                values = {f"gen_ai.usage.{key}": value for key, value in usage.items()}
                values["gen_ai.response.finish_reasons"] = [work.finish]
                spans.append(chat(next(ids), own, next(clock), next(clock), values, trace=trace))
            else:
                spans.append(tool(next(ids), own, work.name, next(clock), next(clock), trace=trace, error=work.error))
                content = {"gen_ai.tool.call.arguments": work.arguments, "gen_ai.tool.call.result": work.result}
                spans[-1]["attributes"] += pairs({k: json.dumps(v) for k, v in content.items() if v is not None})
        spans.append(agent(own, parent, turn.name, start, next(clock), given, turn.says, trace=trace, error=turn.error))

    heard = request
    for turn in turns:
        record(turn, 1, heard if turn.given is None else turn.given)
        heard = turn.says
    return [*spans, span(1, 0, "job", at, next(clock), attributes, trace=trace)]
