"""Sorts runs into workflows, and measures each."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Final

from whobroke.engine.history import Histories, TableHistory
from whobroke.measure.batch import FACTS, TURN, Batch, batches_of
from whobroke.measure.joining import TableBuilder
from whobroke.measure.record import record_of
from whobroke.measure.survey import Survey, needs_met
from whobroke.model.ahead import in_bursts
from whobroke.model.run import Run
from whobroke.model.settings import Settings

MAX_WORKFLOWS: Final = 500
OVERFLOW: Final = "(all further workflows)"


def _within_limit(name: str, known: Collection[str]) -> str:
    return name if name in known or len(known) < MAX_WORKFLOWS else OVERFLOW


def gather(runs: Iterable[tuple[Run, bool]], settings: Settings, *, comparing: bool = False) -> Histories:
    records = ((record_of(run, settings), reference) for run, reference in in_bursts(runs))
    return join(batches_of(in_bursts(records), settings, comparing))


def join(batches: Iterable[Batch | None]) -> Histories:
    """Batches must come in order of time. After a None, time starts anew and conversations are others."""
    found, builders, turns = Histories(), dict[str, TableBuilder](), Counter[str]()
    for batch in batches:
        if batch is None:
            turns.clear()
            continue
        found.runs, found.idle = found.runs + batch.runs, found.idle + batch.idle
        for conversation, number, row in batch.talks:
            turns[conversation] += 1
            if number >= 0 and not (facts := batch.sheets[number].facts)[at := row * len(FACTS) + TURN]:
                facts[at] = turns[conversation]
        for sheet in batch.sheets:
            if (name := _within_limit(sheet.workflow, builders)) not in builders:
                builders[name] = TableBuilder(name)
            builders[name].add(sheet)
    found.workflows = [TableHistory(builder.build()) for builder in sorted(builders.values(), key=len, reverse=True)]
    return found


def survey_all(runs: Iterable[Run], settings: Settings) -> dict[str, Survey]:
    surveys: dict[str, Survey] = {}
    for run in runs:
        name = _within_limit(run.workflow_key, surveys)
        (survey := surveys.get(name) or surveys.setdefault(name, Survey())).add(run, settings)
        survey.having.update(needs_met(run))
        survey.has_read_text = True
    return {name: survey.settle() for name, survey in surveys.items()}
