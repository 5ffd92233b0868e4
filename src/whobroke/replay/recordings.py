"""Chooses the runs to replay, and keeps of each its input and what its tools answered."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final

from msgspec import Struct

from whobroke.evals.calling import described
from whobroke.evals.cases import ToolAnswer
from whobroke.evals.data import digest
from whobroke.evals.recorded import cases_of, tool_answers
from whobroke.ingest.privacy import redactor_for
from whobroke.ingest.selection import Selection
from whobroke.model.clock import DAY
from whobroke.model.errors import InputError
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.verdict import SignalLimit, Symptom
from whobroke.signals.score_names import better_low

DAYS: Final = 14


class Recording(Struct, omit_defaults=True):
    id: str
    input: Any
    labels: dict[str, str] = {}
    answers: list[ToolAnswer] = []
    earlier_turns: list[dict[str, Any]] = []
    signal_limits: list[SignalLimit] = []
    healthy: bool = False
    """It went well, and is replayed only to see whether an arm breaks it."""


class Drawn(Struct):
    """Where the cases came from."""

    from_failures: bool
    runs: int
    """In the period, and `eligible` those among them that could have been drawn."""
    eligible: int
    workflow: str
    symptom: str | None = None
    """What the runs show, if they are an incident's."""


class Failing:
    """A run with an error, or with a score in the worse half of that score's scale as seen so far."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._scales = settings, dict[str, tuple[float, float]]()

    def __call__(self, run: Run) -> bool:
        failed = run.status == "error"
        for name, value in ((score.name, score.value) for score in run.scores if score.value is not None):
            low, high = self._scales.get(name, (value, value))
            low, high = self._scales[name] = min(low, value), max(high, value)
            middle = 0.5 if 0 <= low <= high <= 1 else (low + high) / 2
            failed |= value > middle if better_low(name, self._settings) else value < middle
        return failed


def draw(
    runs: Iterable[Run], failing: Callable[[Run], object] | None, limit: int, *, latest: bool
) -> tuple[list[Run], Drawn]:
    """A sample that depends on the runs' ids alone. With `latest`, of the last 14 days that have runs."""
    kept: defaultdict[int, list[tuple[str, Run]]] = defaultdict(list)
    counts: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0, 0])
    workflows: defaultdict[int, set[str]] = defaultdict(set)
    for run in (each for each in runs if each.status != "paused" and each.environment != "eval" and each.turns):
        day = run.start // DAY if latest else 0
        chosen = _is_chosen(run, failing)
        counts[day] = [a + b for a, b in zip(counts[day], (1, chosen, chosen and run.input is not None), strict=True)]
        if chosen and run.input is not None:
            workflows[day].add(run.workflow_key)
            heapq.heappush(kept[day], (digest(run.id) + run.id, run))
            if len(kept[day]) > limit:
                heapq.heappop(kept[day])
        for table in (kept, counts, workflows):
            for old in [each for each in table if each <= day - DAYS]:
                del table[old]
    total, failed, usable = (sum(each[column] for each in counts.values()) for column in range(3))
    names = sorted(set[str]().union(*workflows.values()))
    if not usable:
        cause = (
            "the runs' inputs were not recorded"
            if failed
            else f"none of the {total:,} runs has an error or a bad score"
        )
        remedy = "`whobroke doctor` says how to add them." if failed else "Give the experiment `failing`, or add --all."
        raise InputError("replay", cause, remedy)
    if len(names) > 1:
        raise InputError(
            "replay", f"the runs are of several workflows: {', '.join(names[:6])}", "Add --where workflow=NAME."
        )
    best = heapq.nlargest(limit, (each for day in kept.values() for each in day), key=lambda each: each[0])
    return [run for _, run in best], Drawn(failing is not None, total, usable, names[0])


def _is_chosen(run: Run, failing: Callable[[Run], object] | None) -> bool:
    try:
        return failing is None or bool(failing(run))
    except Exception as error:
        raise InputError("the experiment's `failing`", described(error), f"Mend it. The run was {run.id}.") from None


def recordings_of(runs: Sequence[Run], selection: Selection, symptom: Symptom | None = None) -> list[Recording]:
    """They are redacted before the first trial already, so that a replay from the record is the same."""
    redact = redactor_for(selection.settings.privacy).text
    calls, healthy = {run.id: run.calls for run in runs}, set(symptom.healthy if symptom else ())
    return [
        Recording(
            case.id,
            case.input,
            dict(case.labels),
            tool_answers(calls[case.id], redact),
            [dict(each) for each in case.earlier_turns],
            symptom.limits if symptom else [],
            case.id in healthy,
        )
        for case in cases_of(runs, selection)
    ]
