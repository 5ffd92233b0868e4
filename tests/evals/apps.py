"""Pieces of simulated apps, which record real spans."""

import random

from opentelemetry import trace

PRICES = '[prices."house"]\ninput = 1000\noutput = 0\n'


def think(tokens=100, model="house"):
    """At `PRICES`, ten cents."""
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": tokens,
        "gen_ai.usage.output_tokens": 0,
    }
    trace.get_tracer("app").start_span("chat", attributes=attributes).end()


def chance(share, *key):
    return random.Random(repr(key)).random() < share
