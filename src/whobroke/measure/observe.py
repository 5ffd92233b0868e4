"""Runs every signal on every step of a run, and sums the observations up in one value for each metric."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, Final, TypeAlias

from whobroke.signals.declaration import LATER, Subject, declared, learners, observers
from whobroke.signals.metric import Key, tested
from whobroke.signals.views import FollowUp, RunView

CRASHED: Final = "_crashed"
"""Stands as the signal of a metric that marks the runs in which the signal in its detail raised an error."""
Values: TypeAlias = dict[Key, float]
_told: set[str] = set()


class _Observer:
    """An agent's first turn and a tool's first call keep their values. Later ones are gathered apart."""

    def __init__(self) -> None:
        self.first: Values = {}
        self.later: defaultdict[Key, list[float]] = defaultdict(list)

    def see(self, subject: Subject, view: Any, kind: str, owner: str, agent: str, later: bool = False) -> None:
        first = self.first
        for signal, function in observers(subject):
            try:
                if (found := function(view)) is None:
                    continue
                if type(found) is dict:
                    pairs: Any = found.items()
                else:
                    pairs = ((found[:60], 1),) if type(found) is str else (("", found),)
                for about, values in pairs:
                    key: Any = (signal.name, kind, owner, agent, about) if type(about) is str else (signal.name, *about)
                    for value in values if type(values) is list else (values,):
                        if not -1e30 < value < 1e30:
                            raise ValueError(f"{value} is no usable number")
                        if signal.logarithmic:
                            value = tested(signal, value)
                        if later or key in first:
                            self.later[key].append(value)
                        else:
                            first[key] = value
            except Exception as error:
                first[CRASHED, "run", "", "", signal.name] = 1
                _tell(signal.name, error)


def _tell(name: str, error: Exception) -> None:
    if name not in _told:
        _told.add(name)
        logging.getLogger("whobroke").warning("the signal %s raised %s, and gave no value", name, type(error).__name__)


def values_of(whole: RunView) -> Values:
    """The run stays the unit of variance: however many later turns it has, they give one value."""
    seen, repeats = _Observer(), Counter[tuple[str, str]]()
    for turn in whole.turns:
        agent, later = turn.agent, not turn.first
        if agent:
            seen.see("turn", turn, "agent", agent, agent, later)
        seen.see("calls", turn, "agent" if agent else "run", agent, agent, later)
        for call in turn.calls:
            if not call.inferred:
                seen.see("tool_call" if call.kind == "tool" else "model_call", call, call.kind, call.name, agent)
        for handoff in turn.sent:
            if (receiver := handoff.receiver).agent != agent:
                seen.see("handoff", handoff, "agent", agent, receiver.agent, not receiver.first)
                repeats[agent, receiver.agent] += not receiver.first
        repeats[agent, agent] += later
    seen.see("run", whole, "run", "", "")
    seen.see("request", whole, "traffic", "traffic", "")
    values = seen.first
    for (name, kind, owner, agent, detail), found in seen.later.items():
        steps = repeats[owner, agent] if declared(name).within else 0  # The other steps are zeros.
        values[name + LATER, kind, owner, agent, detail] = sum(found) / max(len(found), steps)
    return values


def follow_up_values(previous: Iterable[str], current: Iterable[str]) -> Values:
    (seen := _Observer()).see("follow_up", FollowUp(tuple(previous), tuple(current)), "run", "", "")
    return seen.first


def notes_of(whole: RunView, values: Values) -> dict[str, Any]:
    """What the signals that learn need of this run. One that raises an error is marked in `values`."""
    notes = {}
    for name, learner in learners().items():
        try:
            if (note := learner.note(whole)) is not None:
                notes[name] = note
        except Exception as error:
            values[CRASHED, "run", "", "", name] = 1
            _tell(name, error)
    return notes
