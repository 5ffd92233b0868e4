"""Puts together the explanation of one run."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from whobroke.debug.one_run.beside import Pair, align
from whobroke.debug.one_run.content import Misfit, misfits
from whobroke.debug.one_run.habits import MIN_HEALTHY, Departure, departure
from whobroke.debug.one_run.ranking import RunCause, is_bad, rank
from whobroke.model.findings import Finding
from whobroke.model.path import Path, path_of
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.verdict import HypothesisSeen
from whobroke.signals.findings import find, findings_of


class Surroundings(NamedTuple):
    path: Path
    earlier: Sequence[Run] = ()
    """Turns of the same conversation, the oldest first."""
    peers: Sequence[Run] = ()
    """Runs of the same workflow, in order of time."""


class Explanation(Struct, kw_only=True):
    schema_version: int = 1
    run: str
    shows_failure: bool
    """Whether anything in the recording says that it went wrong."""
    causes: list[RunCause]
    findings: list[Finding]
    departure: Departure | None
    misfits: list[Misfit] = []
    healthy_runs: int
    earlier_turns: list[str]
    agents: list[str]
    steps: int
    other_run: str | None = None
    beside: list[Pair] | None = None
    hypotheses: list[HypothesisSeen] = []


def looks_healthy(run: Run, settings: Settings) -> bool:
    return (
        run.status == "ok" and not any(is_bad(each, settings) for each in run.scores) and not findings_of(run, settings)
    )


def explain_run(around: Surroundings, settings: Settings, other: Path | None = None) -> Explanation:
    paths = [*map(path_of, around.earlier), path := around.path]
    for each in (each for each in paths if each.run.findings is None):
        each.run.findings = find(each, settings)
    healthy = [path_of(run) for run in around.peers if run.id != path.run.id and looks_healthy(run, settings)]
    departs = departure(path, healthy) if len(healthy) >= MIN_HEALTHY else None
    unfit = misfits(path, around.peers, settings)
    return Explanation(
        run=path.run.id,
        shows_failure=not looks_healthy(path.run, settings),
        causes=rank(paths, settings, departs, misfits=unfit),
        misfits=unfit,
        findings=findings_of(path.run, settings),
        departure=departs,
        healthy_runs=len(healthy),
        earlier_turns=[run.id for run in around.earlier],
        agents=path.run.agents,
        steps=path.steps[-1].number + 1 if path.steps else 0,
        other_run=other.run.id if other else None,
        beside=align(path, other) if other else None,
    )
