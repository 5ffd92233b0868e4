"""Offers fixtures that provoke what a guard should stop. Name this module in `pytest_plugins`."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import pytest

from whobroke.guard.guard import Guard
from whobroke.guard.refusals import Refused
from whobroke.guard.run import GuardedRun
from whobroke.guard.scripted import ScriptedModel


class Provoked(NamedTuple):
    went_ahead: int
    """Hand-offs, writers or children."""
    reasons: list[str]
    spent_usd: Decimal


def _outcome(run: GuardedRun, went_ahead: int) -> Provoked:
    return Provoked(went_ahead, list(dict.fromkeys(each.reason for each in run.refusals)), run.spent_usd)


def _ping_pong(
    guard: Guard, one: str = "ping", other: str = "pong", *, usd_each: float = 0.01, tries: int = 1000
) -> Provoked:
    with guard.run() as run:
        for _ in range(tries):
            with suppress(Refused):  # As a careless framework would.
                run.check()
                run.charge(usd=usd_each)
                run.handoff(*(one, other)[:: -1 if run.hops % 2 else 1])
    return _outcome(run, run.hops)


def _two_writers(
    guard: Guard, record: str = "record:1", agents: tuple[str, ...] = ("one", "other"), *, separate_runs: bool = False
) -> Provoked:
    together = threading.Barrier(len(agents))

    def write(agent: str) -> list[Refused]:
        with guard.run() as own:
            together.wait()
            try:
                (own if separate_runs else run).write(record, agent=agent)
            except Refused as refusal:
                return [refusal]
            finally:
                together.wait()
        return []

    with guard.run() as run, ThreadPoolExecutor(len(agents)) as pool:
        refused = [refusal for each in pool.map(write, agents) for refusal in each]
    return Provoked(len(agents) - len(refused), list({each.reason for each in refused}), run.spent_usd)


def _swarm(guard: Guard, children: int = 50, *, usd_each: float = 0.02) -> Provoked:
    started = 0
    with guard.run() as run, suppress(Refused), run.launch(children, usd_each=usd_each):
        for _ in range(children):
            run.charge(usd=usd_each)
        started = children
    return _outcome(run, started)


@pytest.fixture
def ping_pong() -> Callable[..., Provoked]:
    """Two agents that hand the work back for ever, and ignore every refusal."""
    return _ping_pong


@pytest.fixture
def two_writers() -> Callable[..., Provoked]:
    """Agents that race in threads for one record."""
    return _two_writers


@pytest.fixture
def swarm() -> Callable[..., Provoked]:
    """One launch, whose children each cost their price."""
    return _swarm


@pytest.fixture
def scripted_model() -> Iterator[ScriptedModel]:
    """A model server on loopback that provokes the same three in your real agents."""
    with ScriptedModel() as model:
        yield model
