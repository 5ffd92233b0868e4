"""Defines a suite, as the user declares it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Final, TypeAlias

from whobroke.evals.cases import Case, Cases, read_cases
from whobroke.evals.checks import exact, function, signal
from whobroke.evals.checks.base import Check
from whobroke.evals.judge import Judge
from whobroke.evals.topology import Topology, node
from whobroke.model.errors import InputError

MAX_TRIALS: Final = 10_000
SYMPTOM: Final = "symptom_is_gone"
Target: TypeAlias = Callable[..., Any]
Checks: TypeAlias = Iterable[Check | Judge | Callable[..., Any]]


class Part:
    """The whole system or one agent, with its cases and checks. Cases are read when they are first needed."""

    def __init__(
        self, agent: str, place: str, target: Target | None, cases: Cases | None, checks: Checks | None
    ) -> None:
        if target is not None and not callable(target):
            raise InputError(place, "its target is not a function", "Give one that takes a case's input.")
        self.agent, self.place, self.target, self._given = agent, place, target, cases
        self._cases: list[Case] | None = None
        self.folder = Path(sys._getframe(2).f_globals.get("__file__") or "./_").parent
        self.checks: list[Check] = []
        self.judges: list[Judge] = []
        taken: list[str] = []
        for given in [exact()] if checks is None else checks:
            if not (isinstance(given, Check | Judge) or callable(given)):
                raise InputError(place, f"{given!r} is not a check", "Give one of `checks`, a Judge or a function.")
            if getattr(given, "__module__", "").startswith("whobroke.evals.checks.") and not isinstance(given, Check):
                raise InputError(place, "a check was named and not called", "Write it as checks.exact().")
            check = copy(given) if isinstance(given, Check | Judge) else function(given)
            taken.append(check.name)
            check.name += f"_{count}" if (count := taken.count(check.name)) > 1 else ""
            self.judges.append(check) if isinstance(check, Judge) else self.checks.append(check)
        self.names = [check.name for check in self.checks] + [judge.name for judge in self.judges]
        if not taken:
            raise InputError(place, "it has no checks", "Give at least one, such as checks.exact().")

    @property
    def cases(self) -> list[Case]:
        if self._cases is None:
            self._cases = [] if self._given is None else read_cases(self._given, self.folder, self.place)
            self.check_signals(self._cases)
        return self._cases

    def check_signals(self, cases: Iterable[Case]) -> None:
        """A case from an incident brings its own check."""
        if any(case.signal_limits for case in cases) and SYMPTOM not in self.names:
            self.checks.append(signal(name=SYMPTOM))
            self.names.append(SYMPTOM)


class Component(Part):
    """One agent, by its name in the traces. Without a target and cases it is checked only in place."""

    def __init__(
        self, agent: str, *, target: Target | None = None, cases: Cases | None = None, checks: Checks | None = None
    ) -> None:
        super().__init__(agent, f"the component {agent!r}", target, cases, checks)
        if not agent or (cases is not None and target is None):
            raise InputError(self.place, "it needs a name, and a target for its cases", "See docs/evals.md.")


class Audit:
    """On a share of the trials, also run each of these agents that was skipped."""

    def __init__(self, *agents: str, share: float = 0.2, target: Callable[[Any, str], Any] | None = None) -> None:
        if not (agents and all(isinstance(each, str) for each in agents) and 0 < share <= 1):
            raise InputError("Audit()", "it needs agents and a share of up to 1", 'As in Audit("a", "b", share=0.2).')
        self.agents, self.share, self.target = agents, share, target


class Suite(Part):
    def __init__(
        self,
        name: str,
        *,
        target: Target | None = None,
        cases: Cases | None = None,
        checks: Checks | None = None,
        trials: int = 1,
        components: Sequence[Component] = (),
        topology: Topology | str | None = None,
        audit: Audit | None = None,
        confidence: str | Callable[[Any], Any] | None = "confidence",
        concurrency: int = 4,
        timeout: float = 300,
        max_usd: float | None = None,
        tracer_provider: Any = None,
        recorded_tools: bool = True,
    ) -> None:
        super().__init__("", f"the suite {name!r}", target, cases, checks)
        self.name, self.trials, self.audit, self.confidence = name, trials, audit, confidence
        self.concurrency, self.timeout, self.max_usd = concurrency, timeout, max_usd
        self.recorded_tools = recorded_tools
        self.components = {component.agent: component for component in components}
        self.topology, self.tracer_provider = None if topology is None else node(topology), tracer_provider
        runnable = {component.agent for component in components if component.target}
        problems = {
            "its name must be text": not (isinstance(name, str) and name.strip()),
            f"trials must be a whole number from 1 to {MAX_TRIALS:,}": trials not in range(1, MAX_TRIALS + 1),
            "concurrency must be a whole number from 1 to 1,000": concurrency not in range(1, 1001),
            "timeout and max_usd must be above 0": not timeout > 0 or (max_usd is not None and not max_usd > 0),
            "two components have one name": len(self.components) < len(components),
            "the audit needs a target, or a component with one for each of its agents": audit
            and not (audit.target or runnable.issuperset(audit.agents)),
        }
        for problem, present in problems.items():
            if present:
                raise InputError(self.place, problem, "See docs/evals.md.")

    @property
    def parts(self) -> list[Part]:
        return [self, *self.components.values()]

    @cached_property
    def agents(self) -> list[str]:
        """All that the suite names."""
        named = [*self.components, *(agent for check in self.checks for agent in check.agents)]
        named += [*(self.topology.agents if self.topology else ()), *(self.audit.agents if self.audit else ())]
        return list(dict.fromkeys([*named, *(agent for case in self.cases for agent in case.route or ())]))

    def all_judges(self) -> Iterator[tuple[Part, Judge]]:
        return ((part, judge) for part in self.parts for judge in part.judges)
