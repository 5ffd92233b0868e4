"""Finds the outputs of one run that do not fit their input, going by the workflow's other runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct

from whobroke.model.path import Path, Step
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.verdict import Estimate
from whobroke.signals.content.exchanges import Exchange, Site
from whobroke.signals.content.learner import Content
from whobroke.signals.content.quoting import described, marked
from whobroke.signals.declaration import declared
from whobroke.signals.views import view_of
from whobroke.stats.intervals import wilson

_ENOUGH: Final = 200
"""With so many earlier runs, only the older half are learnt from, since a lasting fault has got into the others."""
_RARE: Final = 0.12


class Misfit(Struct):
    step: int
    component: str
    signal: str
    text: str
    others: Estimate
    """The share of other runs that have the same at this point."""
    marks: list[str] = []
    """The words of its input and output that show it."""


def misfits(path: Path, peers: Sequence[Run], settings: Settings) -> list[Misfit]:
    """At most one for each step. `peers` are in order of time."""
    earlier = [run for run in peers if run.start < path.run.start]
    chosen = (
        earlier[: len(earlier) // 2] if len(earlier) >= _ENOUGH else [run for run in peers if run.id != path.run.id]
    )
    if not chosen or not (own := Content.note(view_of(path.run, settings))):
        return []
    notes = list(filter(None, (Content.note(view_of(run, settings)) for run in chosen)))
    learner = Content(Content.learn(notes))
    others = [reading for note in notes for reading in learner.readings(note)]
    judged, flagged = Counter[tuple[Site, str]](), Counter[tuple[Site, str]]()
    for each in others:
        judged.update((each.exchange.site, signal) for signal in each.flags)
        flagged.update((each.exchange.site, signal) for signal, flag in each.flags.items() if flag)
    found, seen = dict[int, Misfit](), Counter[tuple[Site, str]]()
    for reading in learner.readings(own):
        site, agent = reading.exchange.site, reading.exchange.agent
        steps, seen[site, agent] = list(_steps(path, reading.exchange)), seen[site, agent] + 1
        flags = (signal for signal, flag in reading.flags.items() if flag and declared(signal).explains)
        signal = min(flags, key=lambda signal: (flagged[site, signal] + 1) / (judged[site, signal] + 1), default="")
        if steps and (n := judged[site, signal]) and (share := flagged[site, signal] / n) <= _RARE:
            step = steps[min(seen[site, agent], len(steps)) - 1].number
            text = described(signal, reading, [each for each in others if each.exchange.site == site])
            shown, usual = marked(signal, "", reading), Estimate(share, n, wilson(share, n))
            found.setdefault(
                step, Misfit(step, site.owner, signal, text, usual, shown.input_marks + shown.output_marks)
            )
    return sorted(found.values(), key=lambda each: each.step)


def _steps(path: Path, exchange: Exchange) -> Iterator[Step]:
    """Those that the exchanges of this one's site and agent stand for, in order."""
    site, turns = exchange.site, [at for at, turn in enumerate(path.run.turns) if turn.agent == exchange.agent]
    if site.kind == "result":
        yield from (
            each for each in path.tools if (each.name, each.agent) == (site.owner, exchange.agent) and not each.error
        )
        return
    for turn in turns[1:] if site.later else turns[:1]:
        own = [each for each in (path.tools if site.kind == "arguments" else path.steps) if each.turn == turn]
        own = [each for each in own if not site.receiver or each.name == site.receiver]
        yield from own[:1] if site.kind == "arguments" else own[-1:]
