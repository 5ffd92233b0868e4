"""Shows two runs side by side."""

from typing import Final, NamedTuple

from whobroke.debug.one_run.beside import difference, paired
from whobroke.model.path import Step
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.queries.run_detail import Opened
from whobroke.report.step_cards import Card, card

PAGE: Final = 100
_IN_BRIEF: Final = 5
_ROOM: Final = 1000


class StepPair(NamedTuple):
    one: Card | None
    other: Card | None
    difference: str | None


class RunComparison(NamedTuple):
    one: Run
    other: Run
    rows: list[StepPair]
    pairs: int
    differing: int


def compare(one: Opened, other: Opened, settings: Settings, start: int | None) -> RunComparison:
    """A page of the pairs from `start`, or with none just the first few that differ, and else the messages."""

    def shown(opened: Opened, step: Step | None) -> Card | None:
        return card(opened.path, step, settings.prices, opened.exchange, _ROOM, whole=False) if step else None

    pairs = [(a, b, difference(a, b)) for a, b in paired(one.path.steps, other.path.steps)]
    if start is None:
        ranked = sorted(enumerate(pairs), key=lambda each: (not each[1][2], not (each[1][0] and each[1][0].content)))
        chosen = [pair for _, pair in sorted(ranked[:_IN_BRIEF], key=lambda each: each[0])]
    else:
        chosen = pairs[start : start + PAGE]
    rows = [StepPair(shown(one, a), shown(other, b), said) for a, b, said in chosen]
    return RunComparison(one.run, other.run, rows, len(pairs), sum(bool(said) for _, _, said in pairs))
