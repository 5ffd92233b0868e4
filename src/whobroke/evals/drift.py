"""Tests whether cases look like real inputs.

Those written by hand are well-formed, and so cannot show a sender's fault.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Final

from whobroke.evals.results import Trial
from whobroke.stats.intervals import rate_of_count, share_in_words

_FEWEST: Final = 10
_COMMON: Final = 0.05
_APART: Final = 0.2
_MOST_VALUES: Final = 12
_SIZES_APART: Final = 3


def feature_words(feature: str) -> str:
    path, _, kind = feature.partition("=")
    return f"`{path}` ({kind})" if path else f"input that is {kind}"


def differences(cases: Sequence[Trial], real: Sequence[Trial], where: str) -> list[str]:
    """The largest first. `where` says which the real inputs are."""
    found: list[tuple[float, str]] = []

    def compare(what: str, in_cases: int, of_cases: int, in_real: int, of_real: int) -> None:
        ours, theirs = rate_of_count(in_cases, of_cases), rate_of_count(in_real, of_real)
        gap = abs(in_real / of_real - in_cases / of_cases)
        uncovered = in_cases == 0 and theirs.interval[0] > _COMMON
        if uncovered or (
            gap >= _APART and (ours.interval[1] < theirs.interval[0] or theirs.interval[1] < ours.interval[0])
        ):
            counts = f"{share_in_words(in_real, of_real, 'input')} {where}, and {in_cases:,} of {of_cases:,} cases"
            found.append((gap, f"{what} in {counts}"))

    shaped, really_shaped = [each for each in cases if each.shape], [each for each in real if each.shape]
    if shaped and len(really_shaped) >= _FEWEST:
        ours, theirs = (Counter(feature for each in side for feature in each.shape) for side in (shaped, really_shaped))
        sizes = len(shaped), len(really_shaped)
        for feature in sorted(ours.keys() | theirs.keys()):
            if ours[feature] / sizes[0] > theirs[feature] / sizes[1]:
                lacking = sizes[0] - ours[feature], sizes[0], sizes[1] - theirs[feature], sizes[1]
                compare(f"there is no {feature_words(feature)}", *lacking)
            else:
                compare(f"there is {feature_words(feature)}", ours[feature], sizes[0], theirs[feature], sizes[1])
        short, long = median(each.size for each in shaped), median(each.size for each in really_shaped)
        if min(short, long) and max(short, long) > _SIZES_APART * min(short, long) + 20:
            found.append((_APART, f"the usual input has {long:,.0f} characters {where}, and {short:,.0f} in the cases"))
    for name in sorted({name for each in cases for name in each.labels}):
        ours, theirs = (Counter(e.labels[name].lower() for e in side if name in e.labels) for side in (cases, real))
        if theirs.total() >= _FEWEST and len(theirs) <= _MOST_VALUES:
            for value in sorted(theirs):
                if theirs[value] / theirs.total() > ours[value] / ours.total():
                    compare(f"{name} is {value}", ours[value], ours.total(), theirs[value], theirs.total())
    return [text for _, text in sorted(found, key=lambda each: -each[0])]
