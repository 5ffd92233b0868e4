"""Finds loops and injections that show only across the turns of a conversation.

Some apps start a new trace for each agent's turn, and tie them together with a conversation id alone.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Final

from whobroke.model.findings import CATALOGUE, Finding
from whobroke.model.path import Path, Step, path_of
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.signals.findings import findings_of, injection, language, repeats
from whobroke.text.words import words

_TURNS: Final = 8
_OPEN_CONVERSATIONS: Final = 500
_NUDGE: Final = 3
"""With no more new words than this, a person only prods, and gives the agents nothing to work on."""


def with_earlier_turns(runs: Iterable[Run]) -> Iterator[tuple[Run, tuple[Run, ...]]]:
    """Each run with the last few of its conversation. Runs must come in order of their start."""
    recent: OrderedDict[str, tuple[Run, ...]] = OrderedDict()
    for run in runs:
        earlier = recent.pop(run.conversation, ()) if run.conversation else ()
        if run.conversation:
            recent[run.conversation] = (*earlier, run)[-_TURNS:]
            if len(recent) > _OPEN_CONVERSATIONS:
                recent.popitem(last=False)
        yield run, earlier


def findings_after(earlier: Sequence[Run], run: Run, settings: Settings) -> list[Finding]:
    """The run's own findings, and those that it completes. They are kept on the run."""
    found = findings_of(run, settings)
    if not earlier or not run.turns:
        return found
    passed_on = any(_next_agent(one, other) for one, other in pairwise((*earlier, run)))
    fetched = any(call.result for other in earlier[-3:] for call in other.calls)
    searches = (
        ("loop", repeats.loops, earlier if passed_on else ()),
        ("injection_spread", injection.spread, earlier[-3:] if fetched and (passed_on or run.handoffs) else ()),
    )
    for kind, search, before in searches:
        if before and kind not in (*settings.findings.off, *(each.kind for each in found)):
            path, first = _joined((*before, run))
            new = next(iter(search(path, settings)), None)
            if new and not any(search(_joined(before)[0], settings)):
                steps = tuple(number - first for number in new.steps if number >= first)
                text = f"Over several turns of the conversation, {new.text}"
                found.append(Finding(kind, new.agents, steps, min(steps, default=None), text, CATALOGUE[kind].control))
    return found


def _next_agent(one: Run, other: Run) -> str:
    """The agent to which the first run's answer went, if any. A new question to the same entry point is no hand-off."""
    if not (one.agents and other.agents and one.output) or one.agents[-1] == other.agents[0]:
        return ""
    restarts = one.agents[0] == other.agents[0] and one.output != other.input
    return "" if restarts else other.agents[0]


def _joined(runs: Sequence[Run]) -> tuple[Path, int]:
    """The runs' steps as one path, and the number that the last run's first step has in it."""
    steps: list[Step] = []
    first = count = 0
    for before, run, after in zip((None, *runs), runs, (*runs[1:], None), strict=False):
        path, first = path_of(run), count
        if after and path.messages and not path.messages[-1].name:
            path.messages[-1].name = _next_agent(run, after)
        for step in path.steps:
            step.number, count = count, count + 1
            if _counts(step, before):
                steps.append(step)
    messages, tools = ([step for step in steps if step.kind == kind] for kind in ("message", "tool"))
    return Path(runs[-1], steps, messages, tools), first


def _counts(step: Step, before: Run | None) -> bool:
    """A later request counts as a person's only if it says something that the turn before it had not."""
    if step.kind != "request" or before is None:
        return step.kind != "model"
    heard = {word for said in (before.input, before.output) for word in words(language.flat(said))}
    return len(language.words(step) - heard - language.EMPTY_WORDS) > _NUDGE
