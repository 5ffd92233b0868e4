"""Small OTLP documents for tests. Times are seconds from `T0`."""

import json

from whobroke.ingest.files import Reading, read_runs
from whobroke.model.settings import Settings

T0 = 1_900_000_000
TRACE = "ab" * 16


def value(item):
    if isinstance(item, dict):
        return {"kvlistValue": {"values": pairs(item)}}
    if isinstance(item, list):
        return {"arrayValue": {"values": [value(each) for each in item]}}
    return {{str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}[type(item)]: item}


def pairs(attributes):
    return [{"key": key, "value": value(item)} for key, item in attributes.items()]


def span(number, parent, name, start, end, attributes=None, *, trace=TRACE, error=None, events=(), **more):
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(int((T0 + start) * 1000) * 10**6),
        "endTimeUnixNano": str(int((T0 + end) * 1000) * 10**6),
        "attributes": pairs(attributes or {}),
        "status": {} if error is None else {"code": 2, "message": error},
        "events": [{"name": title, "attributes": pairs(body)} for title, body in events],
        **more,
    }


def agent(number, parent, name, start, end, given=None, gave=None, **more):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    attributes |= {
        key: json.dumps(item) for key, item in (("input.value", given), ("output.value", gave)) if item is not None
    }
    return span(number, parent, f"invoke_agent {name}", start, end, attributes, **more)


def chat(number, parent, start, end, attributes=None, **more):
    usual = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini"}
    usage = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    return span(number, parent, "chat", start, end, usual | (usage if attributes is None else attributes), **more)


def tool(number, parent, name, start, end, **more):
    return span(
        number, parent, name, start, end, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}, **more
    )


def request(spans, resource=None):
    return {"resourceSpans": [{"resource": {"attributes": pairs(resource or {})}, "scopeSpans": [{"spans": spans}]}]}


def line(spans, resource=None):
    return json.dumps(request(spans, resource)) + "\n"


def read(folder, content, settings=None):
    """The runs in a file with this content, and what came to light while reading it."""
    path = folder / "traces"
    content = json.dumps(content) if isinstance(content, dict | list) else content
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    reading = Reading()
    return list(read_runs([path], settings or Settings(), reading)), reading


def one_run(folder, spans, settings=None, resource=None):
    (run,), _ = read(folder, line(spans, resource), settings)
    return run


def edges(run):
    return [(run.turns[each.sender].agent, run.turns[each.receiver].agent, each.kind) for each in run.handoffs]
