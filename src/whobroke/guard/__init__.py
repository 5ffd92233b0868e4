"""Stops a failure while the run is going. What is named here is public: see docs/guards.md and docs/fallbacks.md."""

from whobroke.guard.board import Data
from whobroke.guard.fallbacks import Answer, cached_on_timeout, disclaim_empty, replace_if_complete, retry_on_schema
from whobroke.guard.guard import Guard
from whobroke.guard.refusals import Refused
from whobroke.guard.run import GuardedRun, current_run

__all__ = [
    "Answer",
    "Data",
    "Guard",
    "GuardedRun",
    "Refused",
    "cached_on_timeout",
    "current_run",
    "disclaim_empty",
    "replace_if_complete",
    "retry_on_schema",
]
