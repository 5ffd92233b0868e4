"""Defines how a signal is declared, and keeps the register of all signals."""

import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Final, Literal, NamedTuple, TypeAlias, TypeVar, get_args

from whobroke.signals.learner import Learner

Subject: TypeAlias = Literal["run", "request", "turn", "calls", "handoff", "tool_call", "model_call", "follow_up"]
"""What a signal's function is given: see `views.py`."""
Family: TypeAlias = Literal["quality", "failure", "time", "volume", "count", "shape", "choice", "input"]
Unit: TypeAlias = Literal["share", "score", "count", "seconds", "tokens", "usd", "size"]
Role: TypeAlias = Literal[
    "",
    "presence",  # Whether it failed. It is observed wherever its component takes part.
    "duration",
    "cost",
    "text_read",
    "text_written",
    "effort",  # How many calls a turn made.
    "rework",
    "route",  # Its detail is the agent that the work went to.
    "model_choice",
    "field_present",
    "field_type",
    "field_size",
    "field_value",
    "verdict",
    "result",  # It describes what a tool returned.
    "carried",  # How much of its input an agent passed on.
    "guard",
    "finding",
    "segment",  # The share of runs that have a label.
    "turn_number",
]
"""A part that a signal plays in the reasoning about causes, or on the pages. Most signals play none."""
Need: TypeAlias = Literal["text", "answers", "routes", "actions", "arguments", "panels", "follow-ups"]
"""See `survey.py`."""

EXPENSE: Final = ("time", "volume", "count")
"""The families that say what a run takes, and not what its user gets."""
LATER: Final = "+later"
"""After a signal's name, its mean over an agent's later turns, or over later calls. These have their own baseline."""

F = TypeVar("F", bound=Callable[..., Any])


class About(NamedTuple):
    """As a key of what a function returns, it charges a value to another component than the one observed."""

    kind: str
    name: str = ""
    caller: str = ""
    detail: str = ""


@dataclass(eq=False)
class Signal:
    name: str
    label: str
    """What it is, in words, with {} for a metric's detail."""
    version: int = 1
    """Raise it when the values change, and stores measure their runs again."""
    worse: Literal["higher", "lower"] | None = None
    """None makes it a clue, which can explain a breach but not be one."""
    min_effect: float | None = None
    """The smallest shift that is a harm. For times, tokens, costs and sizes it is relative: 0.2 is 20%."""
    unit: Unit = "share"
    family: Family = "quality"
    stage: int = 14
    """When, within one agent's turn, the value is settled. A cause has a lower stage than its effect."""
    role: Role = ""
    coordination: bool = False
    """It is about how agents work together."""
    within: Literal["presence", "payload"] | None = None
    """It is recorded only where it holds, and is 0 wherever else its component, or the payload around it, is seen."""
    counts_absence: bool = False
    """A rule may read it, and takes a run that lacks it as 0."""
    watched_from: float = 0.0
    """With a lower mean than this in the baseline, it is only a clue."""
    assumed: tuple[float, float] | None = None
    """The level and the least harm that it is held to until it has a baseline."""
    tail: str | None = None
    """The signal that counts the runs in which this one is far above what is expected."""
    scales_with: tuple[str, ...] = ()
    """Signals of the same step. Its expected value is a constant plus a multiple of each."""
    reaction: float = 0.0
    """The odds that it got worse because of bad input that nothing measures, against the agent's own fault."""
    shared: bool = False
    """One cause can move it directly in several agents."""
    marks_failure: bool = False
    """A run in which it is bad counts as one that the agent failed."""
    fault: str | None = None
    """What to call a fault that shows first in this signal. By default its family decides."""
    verb: str = ""
    """For a share, what a component does in a bad run, as in "refuses". `{}` stands for the field."""
    describe: Callable[[str], str] | None = None
    """Its words for a detail, where `label` will not do."""
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Details for which some of the above differs."""
    learner: type[Learner[Any]] | None = None
    """For a signal that has to learn from the baseline's runs, what observes it. Several signals may share one."""
    needs: Need | None = None
    """What runs must record for it to be observed, if `doctor` is to say whether they do."""
    explains: bool = True
    """It can be the cause of another metric's breach."""
    wording: type[Learner[Any]] | None = None
    """If new wording can move it, the learner that tells whether that is all. It is then only a notice."""
    weight: float | None = None
    """Its share of the budget of false alarms, where an ordinary failure has 1."""
    functions: dict[Subject, Callable[[Any], Any]] = field(default_factory=dict)

    def on(self, *subjects: Subject) -> Callable[[F], F]:
        """Adds the function that observes it on these. A function returns one of:

        - None, if the signal does not apply or cannot be known;
        - a number or a bool, in the signal's unit;
        - a category, as text, which is the detail of a metric that holds;
        - a dict from details, or from `About`, to numbers or to lists of them.
        """

        def add(function: F) -> F:
            self.functions |= dict.fromkeys(subjects, function)
            _changed()
            return function

        return add

    @property
    def direction(self) -> int:
        """1 if more is worse, -1 if less is, and 0 for a clue."""
        return {"higher": 1, "lower": -1, None: 0}[self.worse]

    @property
    def hidden(self) -> bool:
        return self.name[0] == "_"

    @cached_property
    def logarithmic(self) -> bool:
        return self.unit in ("seconds", "tokens", "usd", "size")

    def unreachable(self, limit: float, worse: int) -> str | None:
        """Why no value can pass this limit in the direction `worse`, if none can."""
        if self.unit == "share" and not (0 <= limit < 1 if worse > 0 else 0 < limit <= 1):
            return "It is a share between 0 and 1. For 5%, write 0.05."
        return "It is never negative." if self.unit != "score" and worse < 0 and limit <= 0 else None


_register: dict[str, Signal] = {}


def declare(name: str, **traits: Any) -> Signal:
    """A signal with no function yet. The traits are the fields of `Signal`."""
    if not re.fullmatch(r"_?[a-z][a-z0-9_]{0,59}", name):
        raise ValueError(f"{name!r} cannot name a signal; use lower-case letters, digits and _")
    if name in _register:
        raise ValueError(f"a signal named {name!r} exists already")
    made = Signal(name, **{"label": f"`{name}`", **traits})
    for trait, allowed in (
        ("worse", ("higher", "lower", None)),
        ("unit", get_args(Unit)),
        ("family", get_args(Family)),
    ):
        if getattr(made, trait) not in allowed:
            raise ValueError(f"{trait} must be one of {', '.join(map(repr, allowed))}")
    _register[name] = made
    _changed()
    return made


def signal(name: str, *, on: Subject | tuple[Subject, ...] = "turn", **traits: Any) -> Callable[[F], F]:
    """Declares a signal, and makes the decorated function observe it."""
    subjects = (on,) if isinstance(on, str) else on
    if unknown := set(subjects) - set(get_args(Subject)):
        raise ValueError(f"`on` must be one of {', '.join(get_args(Subject))}, and not {unknown.pop()!r}")
    return declare(name, **traits).on(*subjects)


def signals() -> Mapping[str, Signal]:
    _load_builtin()
    return _register


@cache
def _load_builtin() -> None:
    package = import_module("whobroke.signals.builtin")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")


def withdraw(names: Iterable[str]) -> None:
    for name in names:
        del _register[name]
    _changed()


@cache
def declared(name: str, detail: str = "") -> Signal:
    """One that is stored, but no longer declared, is a clue."""
    found = signals().get(base := name.removesuffix(LATER)) or Signal(base, f"`{base}`")
    return replace(found, **found.variants[detail]) if detail in found.variants else found


@cache
def observers(subject: Subject) -> tuple[tuple[Signal, Callable[[Any], Any]], ...]:
    """In an order that does not depend on which module happened to be imported first."""
    found = [(each, each.functions[subject]) for each in signals().values() if subject in each.functions]
    return tuple(sorted(found, key=lambda each: (each[0].stage, each[0].name)))


@cache
def learners() -> dict[str, type[Learner[Any]]]:
    return {each.learner.name: each.learner for _, each in sorted(signals().items()) if each.learner}


@cache
def is_tail(name: str) -> bool:
    return any(each.tail == name.removesuffix(LATER) for each in signals().values())


@cache
def playing(role: Role, subject: Subject) -> str:
    """The name of the signal that plays this role on that subject."""
    return next(
        n
        for n, each in signals().items()
        if each.role == role and {subject, "calls" if subject == "turn" else subject} & set(each.functions or [subject])
    )


def _changed() -> None:
    for cached in (declared, observers, learners, is_tail):
        cached.cache_clear()
