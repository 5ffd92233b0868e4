"""Draws one run over time, with a lane for each agent. Places are percentages of the run's length."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Final, NamedTuple

from whobroke.model.run import Run
from whobroke.model.text import plural, shorten
from whobroke.report.words import amount

_MOST_LANES: Final = 40
_THINNEST: Final = 0.35
_MOST_BARS: Final = 1200
"""Shared out among the lanes and kinds. Past its share, bars that lie close together are drawn as one."""


class Bar(NamedTuple):
    kind: str
    """turn, model or tool."""
    left: float
    width: float
    failed: bool
    title: str
    step: int | None


class Lane(NamedTuple):
    name: str
    is_agent: bool
    bars: list[Bar]


class _Stretch(NamedTuple):
    start: int
    end: int
    name: str
    failed: bool
    step: int | None


def lanes(run: Run, steps: Mapping[int, int]) -> list[Lane]:
    """`steps` has the number of a call's step, by the call's `id`, where that is known."""
    agents = list(dict.fromkeys(turn.agent for turn in run.turns))
    own = set(agents[: _MOST_LANES - (len(agents) > _MOST_LANES)])
    others = plural(len(agents) - len(own), "more agent")
    found: defaultdict[tuple[str, bool], defaultdict[str, list[_Stretch]]] = defaultdict(lambda: defaultdict(list))

    def lane(agent: str | None) -> defaultdict[str, list[_Stretch]]:
        return found[(agent, True) if agent and agent in own else (others if agent else "no agent", False)]

    for turn in run.turns:
        lane(turn.agent)["turn"].append(_Stretch(turn.start, turn.end, turn.agent, bool(turn.error), None))
    for call in (each for each in run.calls if not each.inferred):
        stretch = _Stretch(call.start, call.end, call.name, bool(call.error), steps.get(id(call)))
        lane(run.agent_of(call))[call.kind].append(stretch)
    most = min(150, _MOST_BARS // max(1, sum(map(len, found.values()))))
    return [
        Lane(*key, [bar for kind, stretches in kinds.items() for bar in _bars(run, kind, stretches, most)])
        for key, kinds in found.items()
    ]


def _bars(run: Run, kind: str, stretches: list[_Stretch], most: int) -> list[Bar]:
    length, noun, found = max(1, run.end - run.start), kind if kind == "turn" else f"{kind} call", []
    for failed in (False, True):
        chosen = sorted((each for each in stretches if each.failed == failed), key=lambda each: each.start)
        groups: list[list[_Stretch]] = []
        end = 0
        for each in chosen:
            if groups and len(chosen) > most and each.start - end < length / most:
                groups[-1].append(each)
            else:
                groups.append([each])
            end = max(end, each.end)
        for group in groups:
            first, took = group[0], max(each.end for each in group) - group[0].start
            what = shorten(first.name, 80) if len(group) == 1 else plural(len(group), noun)
            width = max(_THINNEST, 100 * took / length)
            left = min(100 - width, 100 * (first.start - run.start) / length)
            title = f"{what}: {amount(took / 1e9, 'seconds')}{', failed' * failed}"
            found.append(Bar(kind, round(left, 2), round(width, 2), failed, title, first.step))
    return found
