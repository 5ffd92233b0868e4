"""Defines what a check is given, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from whobroke.evals.cases import Case
from whobroke.model.run import Run
from whobroke.model.settings import Settings

Layer = Literal["outcome", "trajectory"]


class Attempt(NamedTuple):
    case: Case
    output: Any
    run: Run | None
    settings: Settings
    recorded: bool = False
    """The input and output come from a trace, where None means that they were not recorded."""


class CheckResult(NamedTuple):
    passed: bool | None
    """None is "not scored"."""
    reason: str = ""
    at: tuple[str, str] | None = None
    """The sender and the receiver, where the fault is in a hand-off."""


class OwnCode(NamedTuple):
    """The user's function, ready to be called. It may block, wait or crash."""

    call: Callable[[], Any]
    asserts: bool


PASSED = CheckResult(True)


@dataclass
class Check:
    name: str
    kind: str
    layer: Layer
    test: Callable[[Attempt], CheckResult | OwnCode | None]
    """Gives None if the check does not apply."""
    agents: tuple[str, ...] = ()
    """Those that it expects to find in the traces."""


def verdict(passed: bool, otherwise: Callable[[], str]) -> CheckResult:
    return PASSED if passed else CheckResult(False, otherwise())
