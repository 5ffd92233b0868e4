"""Offers checks of a trial's outcome and of its trajectory. Any function is one too."""

from whobroke.evals.checks.outcome import close, exact, function, pattern, schema
from whobroke.evals.checks.signals import signal
from whobroke.evals.checks.trajectory import budget, carries, known_agents, no_findings, route, tools, wrote

__all__ = [
    "budget",
    "carries",
    "close",
    "exact",
    "function",
    "known_agents",
    "no_findings",
    "pattern",
    "route",
    "schema",
    "signal",
    "tools",
    "wrote",
]
