"""Says, for one workflow, which signals are watched, which are still being learnt, and what cannot be seen."""

from collections import Counter, defaultdict
from typing import Final, NamedTuple

from whobroke.live.profiles import Outline
from whobroke.model.verdict import WorkflowReport
from whobroke.signals.declaration import declared
from whobroke.signals.metric import signal_in

_KINDS: Final = {"score": "scores", "filled": "fields that are filled", "verdict": "unfavourable verdicts"}


class Coverage(NamedTuple):
    workflow: WorkflowReport
    signals: list[tuple[str, Counter[str]]]
    """Each signal in words, with how many of its metrics are in each state."""
    unseen: list[str]


def coverage_of(workflow: WorkflowReport, outline: Outline | None) -> Coverage:
    states = defaultdict[str, Counter[str]](Counter)
    for metric in workflow.metrics:
        if signal := signal_in(metric.metric):
            states[_KINDS.get(signal.name) or signal.label.replace("{}", "…")][metric.state] += 1
    unseen = [each.text for each in outline.checkup.missing if each.kind != "history"] if outline else []
    for each in (each for each in outline.checkup.content if not each.active) if outline else ():
        unseen.append(f"“{declared(each.signal).label.capitalize()}” cannot be seen. That needs {each.needs}.")
    ranked = sorted(states.items(), key=lambda each: (not (each[1]["critical"] or each[1]["degraded"]), each[0]))
    return Coverage(workflow, ranked, unseen)
