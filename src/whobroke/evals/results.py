"""Defines the results file, which is JSON Lines and only ever appended to.

A later line for the same thing replaces an earlier one.

Users keep these files, so a new field needs a default, and any other change a new `VERSION`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Final, Literal

from msgspec import Struct

from whobroke.evals.topology import Topology

VERSION: Final = 1


class Material(Struct, omit_defaults=True):
    """What a judge is shown. It is kept, so that the judge can be asked later, and people can label the same."""

    judge: str
    input: str | None
    output: str
    expected: str | None = None


class Verdict(Struct, omit_defaults=True, gc=False):
    check: str
    passed: bool | None
    reason: str = ""
    layer: Literal["outcome", "trajectory"] = "outcome"
    at: tuple[str, str] | None = None
    material: Material | None = None


def together(verdicts: Iterable[Verdict]) -> bool | None:
    """One failure fails all. Short of that, one check that was not scored leaves the whole unscored."""
    found = {verdict.passed for verdict in verdicts}
    return False if False in found else True if found == {True} else None


def total(amounts: Iterable[float | None]) -> float | None:
    """Unknown if any part is, or if there are none."""
    found = list(amounts)
    return None if not found or None in found else sum(filter(None, found))


class Work(Struct, omit_defaults=True, kw_only=True):
    verdicts: list[Verdict] = []
    error: str | None = None
    usd: float | None = None
    tokens: int | None = None
    calls: int | None = None
    """To models."""

    @property
    def passed(self) -> bool | None:
        return False if self.error is not None else together(self.verdicts)

    @property
    def outcome(self) -> bool | None:
        return False if self.error is not None else together(v for v in self.verdicts if v.layer == "outcome")

    @property
    def trajectory(self) -> bool | None:
        return together(verdict for verdict in self.verdicts if verdict.layer == "trajectory")

    @property
    def reason(self) -> str:
        """Why it failed, or else why it was not scored."""
        passed = self.passed
        deciding = (f"{each.check}: {each.reason}" for each in self.verdicts if each.passed is passed)
        return self.error or next(deciding, "no check applies without an expected value")


class Loss(Struct, frozen=True, array_like=True):
    sender: str
    kind: Literal["dropped", "changed", "withheld"]
    """The sender gave it and it did not arrive, or not as it was; or the sender had it and did not give it."""
    what: str


class AgentTry(Work, omit_defaults=True, kw_only=True):
    """One try by one agent, with its verdicts in place."""

    agent: str
    sender: str = ""
    given: str = ""
    gave: str = ""
    """Digests, by which repeats and votes show."""
    shape: list[str] = []
    size: int = 0
    lost: list[Loss] = []
    items: list[str] = []
    """In a replay, each value in its input as `path#digest`."""


class AuditOutcome(Work, omit_defaults=True, kw_only=True):
    """How a trial came out when an audit ran an agent that it had skipped."""

    agent: str
    own_calls: float | None = None
    own_usd: float | None = None


class Trial(Work, tag="trial", omit_defaults=True, kw_only=True):
    case: str
    trial: int
    agent: str = ""
    """The component, if it ran alone."""
    seconds: float = 0.0
    output: str = ""
    confidence: float | None = None
    run: str | None = None
    steps: list[AgentTry] = []
    models: list[str] = []
    shape: list[str] = []
    size: int = 0
    labels: dict[str, str] = {}
    audit: list[AuditOutcome] | None = None
    judge_usd: float = 0.0
    judge_calls: int = 0
    unpriced: list[str] = []
    """The models, judges too, whose cost is not known."""

    @property
    def spent(self) -> float:
        return (self.usd or 0) + self.judge_usd + sum(each.usd or 0 for each in self.audit or ())

    def first_steps(self) -> list[AgentTry]:
        """An agent's first try is what compares with a trial of it alone."""
        first: dict[str, AgentTry] = {}
        for step in self.steps:
            first.setdefault(step.agent, step)
        return list(first.values())

    def for_judges(self) -> Iterator[Verdict]:
        """The verdicts that a judge has yet to give."""
        for work in (self, *self.steps, *(self.audit or ())):
            yield from (verdict for verdict in work.verdicts if verdict.material and verdict.passed is None)


class CheckInfo(Struct, omit_defaults=True):
    name: str
    kind: str
    agent: str = ""
    judge: str | None = None
    model: str | None = None
    agreement: list[list[int]] | None = None
    """A judge against people: see `stats.agreement`."""
    stale_labels: bool = False
    rubric: str = ""


class Header(Struct, tag="header", kw_only=True):
    whobroke_results: int = VERSION
    suite: str
    source: Literal["run", "traces", "table"]
    started: str = ""
    trials: int = 0
    """Planned for each case."""
    cases_digest: str
    cases: dict[str, str]
    """A digest of each, by id."""
    components: dict[str, str] = {}
    """The digest of each one's own cases."""
    checks: list[CheckInfo] = []
    agents: list[str] = []
    """All that the suite names."""
    topology: Topology | None = None
    code: str = ""


class Ending(Struct, tag="end", omit_defaults=True):
    stopped: str | None = None
    """Why not every trial was run."""
    warnings: list[str] = []
    live: list[Trial] = []


@dataclass
class Results:
    header: Header
    trials: dict[tuple[str, str, int], Trial] = field(default_factory=dict)
    ending: Ending | None = None

    def add(self, trial: Trial) -> None:
        self.trials[trial.agent, trial.case, trial.trial] = trial

    def of(self, agent: str = "") -> list[Trial]:
        """The whole system's trials or one component's, in an order that does not depend on which ended first."""
        found = [trial for trial in self.trials.values() if trial.agent == agent]
        order = {case: index for index, case in enumerate(self.header.cases)}
        return sorted(found, key=lambda trial: (order.get(trial.case, 0), trial.case, trial.trial))

    def outcomes(self) -> list[tuple[str, bool | None]]:
        """For each of the system's trials, including those that were planned and never run."""
        planned = ((case, n) for case in self.header.cases for n in range(self.header.trials))
        missing = [(case, None) for case, n in planned if ("", case, n) not in self.trials]
        return [*((trial.case, trial.passed) for trial in self.of()), *missing]
