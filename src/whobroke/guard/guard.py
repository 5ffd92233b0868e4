"""Defines the guard, which an application makes once and starts each run from."""

import time
from collections.abc import Callable
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

import msgspec

from whobroke.guard.policy import Policy
from whobroke.guard.run import GuardedRun
from whobroke.model.settings import load_settings


class Guard(Policy):
    @classmethod
    def from_settings(cls, path: str | PathLike[str] = "whobroke.toml", **more: Any) -> Self:
        """The file must exist, or an application started from the wrong folder would run with no limits."""
        settings = load_settings(Path(path))
        if settings.guard is None:
            raise ValueError(f"{fspath(path)} has no [guard] table. See docs/guards.md.")
        return cls(**{**msgspec.to_builtins(settings.guard), "prices": settings.prices, **more})

    def run(self, name: str | None = None, *, clock: Callable[[], float] = time.monotonic) -> GuardedRun:
        """For a `with` block around one job. `name` is that of the run's span, and so of its workflow."""
        return GuardedRun(self, name, clock)
