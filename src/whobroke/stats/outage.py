"""Whether something has gone from mostly working to failing about half the time or more: a Bernoulli CUSUM."""

from collections.abc import Sequence
from math import log
from typing import Final

FAILING: Final = 0.5


def failing_since(failures: Sequence[float], usual: float, bar: float, *, already: bool) -> int | None:
    """The index at which a failure that still lasts began. `usual` must be well under `FAILING`.

    Chance alone reaches `bar` at most once in e ** bar trials. Once it is reached, as much evidence again
    is needed the other way, so the answer does not flap, and no trials means no recovery.
    """
    bad, good = log(FAILING / usual), log((1 - FAILING) / (1 - usual))
    evidence, start, failing = bar * already, 0, already
    for index, failed in enumerate(failures):
        evidence = min(bar, evidence + failed * bad + (1 - failed) * good)
        if evidence <= 0:
            evidence, start, failing = 0.0, index + 1, False
        elif evidence >= bar:
            failing = True
    return start if failing else None
