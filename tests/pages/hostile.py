"""A simulated system with markup in every name and payload. `SENDER` drops a field for a time."""

import json
import random

from tests.spans import agent, chat, pairs, request, span, tool

MARKUP = '"><img src=x onerror=hacked()>'
PAYLOAD = (
    "</title></svg></pre><script>hacked()</script><a href='javascript:hacked()'>{{7*7}}</a>\n=1+1 `<i>` \u202e\x1b[2J"
)
FIRST, SENDER, LEFT, RIGHT = (f"{name}{MARKUP}" for name in ("first", "sender", "left/..", "right'&amp;"))
TOOL, MODEL, FIELD, LABEL, SCORE = (f"{name}{MARKUP}" for name in ("tool", "model", "field", "region", "right"))
DAY = 86_400


def runs(start, end, *, broken_from=None, per_day=90):
    """One OTLP request with the runs of those days."""
    rng, spans = random.Random(start), []
    for number in range(start * per_day, end * per_day):
        broken = broken_from is not None and number >= broken_from * per_day
        spans += _run(rng, number, number * DAY / per_day, broken)
    return request(spans, {"service.name": f"service{MARKUP}"})


def _run(rng, number, at, broken):
    trace, receiver = f"{rng.getrandbits(128):032x}", rng.choice([LEFT, RIGHT])
    brief = {"note": PAYLOAD} | ({} if broken else {FIELD: [PAYLOAD]})
    right = rng.random() < (0.3 if broken else 0.96)
    scored = [
        ("gen_ai.evaluation.result", {"gen_ai.evaluation.name": SCORE, "gen_ai.evaluation.score.value": 1.0 * right})
    ]

    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    asked = {
        "gen_ai.request.model": MODEL,
        "gen_ai.usage.input_tokens": rng.randint(900, 1100),
        "gen_ai.usage.output_tokens": rng.randint(90, 110),
        "gen_ai.input.messages": said("system", f"{'Be brief' if broken else 'List it all'}. {PAYLOAD}"),
        "gen_ai.output.messages": said("assistant", PAYLOAD),
    }
    call = tool(6, 5, TOOL, at + 4, at + 4.5, trace=trace, error=PAYLOAD if rng.random() < 0.03 else None)
    call["attributes"] += pairs(
        {"gen_ai.tool.call.arguments": json.dumps({FIELD: PAYLOAD}), "gen_ai.tool.call.result": PAYLOAD}
    )
    context = {
        f"app.{LABEL}": rng.choice(["<b>", "<i>"]),
        "app.true_route": receiver,
        "session.id": f"{number // 2}{MARKUP}",
    }
    return [
        agent(2, 1, FIRST, at, at + 1, PAYLOAD, {"note": PAYLOAD}, trace=trace),
        chat(4, 3, at + 1, at + 2 + rng.random(), asked, trace=trace),
        agent(3, 1, SENDER, at + 1, at + 3, {"note": PAYLOAD}, brief, trace=trace),
        call,
        agent(5, 1, receiver, at + 3, at + 5 + rng.random(), brief, PAYLOAD, trace=trace, events=scored),
        span(1, 0, f"job{MARKUP}", at, at + 6, context, trace=trace),
    ]
