"""Defines an experiment, as the user declares it."""

import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Final

from whobroke.evals.checks import signal
from whobroke.evals.suite import SYMPTOM, Checks, Component, Suite, Target
from whobroke.model.errors import InputError

BOTH: Final = "both"
MAX_ARMS: Final = 20


def finishes() -> bool:
    """Stands for the checks of the whole where only receivers are checked. An arm that raises has failed."""
    return True


class Experiment:
    """The first arm is the system as it is now. An arm named "both" is the two before it together."""

    def __init__(
        self,
        name: str,
        *,
        arms: Mapping[str, Target],
        checks: Checks | None = None,
        receivers: Mapping[str, Checks] | None = None,
        failing: Callable[[Any], object] | None = None,
        sandbox: Mapping[str, Callable[..., Any]] | None = None,
        live_tools: Collection[str] = (),
        trials: int = 1,
        concurrency: int = 4,
        timeout: float = 300,
        max_usd: float | None = None,
        tracer_provider: Any = None,
    ) -> None:
        place, names = f"the experiment {name!r}", list(arms) if isinstance(arms, Mapping) else []
        checks, sandbox = list(checks or ()), dict(sandbox or {})
        problems = {
            f"arms must map 2 to {MAX_ARMS} names to functions": not 2 <= len(names) <= MAX_ARMS
            or not all(isinstance(each, str) and each and callable(arms[each]) for each in names),
            f"the arm {BOTH!r} must follow the first arm and two others": BOTH in names[:3],
            "receivers must map names to lists of checks": not isinstance(receivers or {}, Mapping)
            or any(callable(each) for each in (receivers or {}).values()),
            "the sandbox must map tools' names to functions": not all(map(callable, sandbox.values())),
            "live_tools must be a list of names": isinstance(live_tools, str),
        }
        for problem, present in problems.items():
            if present:
                raise InputError(place, problem, "See docs/replay.md.")
        self.name, self.arms, self.failing = name, dict(arms), failing
        self.sandbox, self.live_tools, self.checks_whole = sandbox, set(live_tools), bool(checks) or not receivers
        self.has_checks = bool(checks or receivers)
        self.suite = Suite(
            name,
            target=arms[names[0]],
            checks=checks or [finishes if receivers else signal(name=SYMPTOM)],
            components=[Component(agent, checks=own) for agent, own in (receivers or {}).items()],
            trials=trials,
            confidence=None,
            concurrency=concurrency,
            timeout=timeout,
            max_usd=max_usd,
            tracer_provider=tracer_provider,
        )
        for part in self.suite.parts:
            part.folder = Path(sys._getframe(1).f_globals.get("__file__") or "./_").parent
