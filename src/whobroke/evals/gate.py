"""Decides whether a pass rate is good enough."""

from collections.abc import Sequence

from msgspec import Struct

from whobroke.model.text import plural
from whobroke.stats.intervals import percent
from whobroke.stats.power import rate_caught
from whobroke.stats.rates import rate_of


class Gate(Struct):
    passed: bool
    reason: str
    min: float | None = None
    tested: float | None = None
    catches_rate: float | None = None
    """A system whose true rate is this or less fails the gate at least four times in five."""
    detectable_drop: float | None = None
    caveats: list[str] = []


def gate(outcomes: Sequence[tuple[str, bool | None]], least: float | None, evidence: bool) -> Gate | None:
    """A trial that was not scored, or not run, counts as a failure, so that a few survivors cannot pass."""
    unscored = sum(passed is None for _, passed in outcomes)
    if least is None:
        counts = f"{len(outcomes) - unscored:,} of {plural(len(outcomes), 'trial')} were scored"
        return Gate(2 * unscored < len(outcomes), f"{counts}, and more than half must be.") if evidence else None
    rate = rate_of((case, bool(passed)) for case, passed in outcomes)
    tested = rate.interval[0] if evidence else rate.value or 0.0
    passed = tested >= least - 1e-9
    shown = f"{tested:.2%}" if percent(tested) == percent(least) and abs(tested - least) > 1e-9 else percent(tested)
    what = "The low end of the pass rate" if evidence else "The pass rate"
    what += f", with {plural(unscored, 'unscored trial')} counted as failed," if unscored else ""
    caught = least if evidence else rate_caught(least, rate.cases)
    drop = max(0.0, (rate.value or 0) - caught) if passed and caught is not None else None
    reason = f"{what} is {shown}, which {'meets' if passed else 'is under'} the minimum of {least * 100:g}%."
    return Gate(passed, reason, least, tested, caught, drop)
