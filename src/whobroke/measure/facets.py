"""What a run can be looked up by. A term is a short digest, so whoever finds runs by it must check them."""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import lru_cache
from typing import Final

from whobroke.model.run import Run

_LADDER: Final = (*(tenths / 10 for tenths in range(11)), *range(2, 11), 25, 50, 75, 100)
"""A score is filed under one of these values, or under the gap between two."""


@lru_cache(maxsize=8192)
def term(kind: str, name: str = "", value: str = "") -> str:
    return format(zlib.crc32(f"{kind}\0{name}\0{value}".casefold().encode(errors="replace")), "x")


def terms_of(run: Run) -> str:
    found = {term("workflow", run.workflow_key), term("status", run.status)}
    found.update([term("agent", turn.agent) for turn in run.turns], [term(call.kind, call.name) for call in run.calls])
    for name in (*run.labels, "version", "environment"):
        if value := run.label(name):
            found.add(term("label", name, value))
    for finding in run.findings or ():
        found.update((term("finding", finding.kind), term("finding", "any")))
    for score in run.scores:
        found.add(term("score", score.name))
        if score.by:
            found.add(term("labelled", score.name))
        if score.label:
            found.add(term("verdict", score.name, score.label))
        if score.value is not None:
            found.add(term("score", score.name, str(_rung(score.value))))
    return " ".join(found)


def score_terms(name: str, compare: Callable[[float, float], bool], value: float) -> list[str]:
    """Every run with a score that compares so with the value has one of these."""
    own = _rung(value)
    rungs = (rung for rung in range(2 * len(_LADDER) + 1) if compare(rung, own) or (rung == own and not own % 2))
    return [term("score", name, str(rung)) for rung in rungs]


def _rung(value: float) -> int:
    """Odd on a value of the ladder, and even between two."""
    return bisect_left(_LADDER, value) + bisect_right(_LADDER, value)
