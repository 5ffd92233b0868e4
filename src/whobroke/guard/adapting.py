"""Helps the frameworks' adapters to find the run, and to tell who handed work to an agent."""

import logging
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from whobroke.guard.refusals import Refused
from whobroke.guard.run import GuardedRun, current_run


def run_of(given: GuardedRun | None) -> GuardedRun | None:
    if (run := given or current_run()) is None:
        _warn_unguarded()
    return run


@cache
def _warn_unguarded() -> None:
    logging.getLogger("whobroke").warning("An agent ran outside `with guard.run()`, so no limit held for it.")


@contextmanager
def only_refusals(kind: type[Refused] = Refused) -> Iterator[None]:
    """Any other exception is a fault of ours, and never reaches the application."""
    try:
        yield
    except Refused as refusal:
        raise (refusal if isinstance(refusal, kind) else kind(*refusal.args)) from None
    except Exception:
        logging.getLogger("whobroke").warning("whobroke could not check a step", exc_info=True)


def begin(run: GuardedRun, agent: str, senders: Sequence[str] | None = None, *, by_tool: bool = False) -> None:
    """One hop, from the first of the senders that may make it.

    With none given, the application itself runs one agent after another, and any that has finished may be the sender.
    A hand-off that the application or the framework has announced is not counted again.
    """
    with run.ledger.lock:
        run.spending.check_time(agent)
        senders = list(reversed(run.finished)) if senders is None else senders
        if agent not in run.traffic.awaited and senders and (by_tool or senders[0] != agent):
            others = [each for each in senders if by_tool or each != agent]
            sender = next((each for each in others if run.guard.allows(each, agent)), others[0])
            run.traffic.hand_off(sender, agent, by_tool=by_tool)
        run.traffic.awaited.discard(agent)


def think(run: GuardedRun, agent: str | None, ticket: Hashable = None) -> None:
    """Before a model call. The agent has heard back from its delegates, so its next hand-off is a new round."""
    with run.ledger.lock:
        run.spending.admit(agent, ticket)
        run.traffic.heard_back(agent or "")


def finish(run: GuardedRun, agent: str) -> None:
    with run.ledger.lock:
        run.finished.pop(agent, None)
        run.finished[agent] = None
