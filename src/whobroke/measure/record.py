"""Keeps enough of a measured run to judge it again, without its payloads."""

import zlib
from typing import Any, Final

from msgspec import Struct

from whobroke.measure.observe import notes_of, values_of
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.signals.metric import Key
from whobroke.signals.own import install
from whobroke.signals.views import view_of
from whobroke.text.words import texts_in

LOTS: Final = 2**16
_OPENING_TEXTS: Final = 4
_OPENING_LENGTH: Final = 400


class Record(Struct, array_like=True, gc=False):
    run: Run
    values: dict[Key, float | bool]
    notes: dict[str, Any]
    """For the signals that learn."""
    asked: tuple[str, ...] | None
    """In a conversation, the start of the last texts of the request, to compare the next turn with."""


class RuleReading(Struct, array_like=True, gc=False):
    """What one rule reads in one run."""

    group: str
    """The run's value of the rule's `group_by`."""
    values: dict[str, float]
    """For each component that it names, the value that is nearest to breaking it. Empty if the run shows none."""


class RunBrief(Struct, array_like=True, gc=False):
    """The little of a run that the rules read each minute."""

    id: str
    workflow: str
    end: int
    whole: bool
    """Its root span has come."""
    readings: dict[str, RuleReading]
    """For each rule that applies to the run."""


def lot_of(run_id: str) -> int:
    """A number below `LOTS`. A sample is the runs with the lowest, so it is the same wherever they are read."""
    return zlib.crc32(run_id.encode(errors="replace")) % LOTS


def is_judged(run: Run) -> bool:
    return bool(run.turns or run.calls) or run.status == "error"


def record_of(run: Run, settings: Settings) -> Record:
    install(settings)
    values, asked = values_of(whole := view_of(run, settings)), None
    if run.conversation:
        texts = [run.question] if run.question else [text for text in texts_in(run.input) if len(text) > 8]
        asked = tuple(text[:_OPENING_LENGTH] for text in texts[-_OPENING_TEXTS:])
    notes = notes_of(whole, values)
    whole.release()
    return Record(run, values, notes, asked)
