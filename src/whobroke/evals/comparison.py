"""Compares two sets of results, case by case."""

from collections.abc import Mapping
from math import ceil
from statistics import fmean, pvariance
from typing import Final, Literal

from msgspec import Struct

from whobroke.evals.gate import Gate
from whobroke.evals.results import Results
from whobroke.evals.summary import judge_caveats
from whobroke.model.errors import InputError
from whobroke.model.text import listing, plural
from whobroke.stats.paired import paired_interval
from whobroke.stats.power import TrialNoise, cases_to_show, correlation_between, visible_drop
from whobroke.stats.rates import Rate, Tally, rate_of, tallies

MARGIN: Final = 0.05
Verdict = Literal["better", "worse", "same", "inconclusive"]


class Moved(Struct):
    case: str
    before: Tally
    after: Tally


class Needed(Struct):
    to_show: Literal["better", "worse", "same"]
    cases: int
    """More than there are, with as many trials each."""
    runs: int
    """On both sides together."""


class EvalComparison(Struct, kw_only=True):
    schema_version: int = 1
    verdict: Verdict
    difference: float | None
    interval: tuple[float, float]
    margin: float
    cases: int
    before: Rate
    after: Rate
    worse_cases: int
    better_cases: int
    regressions: list[Moved]
    runs_needed: int | None
    needed: Needed | None
    detectable_drop: float | None
    warnings: list[str]
    gate: Gate


def verdict_of(interval: tuple[float, float], margin: float | None) -> Verdict:
    """A margin that the user gave outranks a smaller change. The default one does not."""
    low, high = interval
    within = max(-low, high) <= (MARGIN if margin is None else margin)
    if within and margin is not None:
        return "same"
    return "better" if low > 0 else "worse" if high < 0 else "same" if within else "inconclusive"


def compare(
    before: Results, after: Results, margin: float | None, shared: bool, evidence: bool, lenient: bool = False
) -> EvalComparison:
    """An inconclusive verdict fails with `evidence`, passes if `lenient`, and otherwise goes by the estimate."""
    common, warnings = _common_cases(before, after, shared)
    sides = [[each for each in side.outcomes() if each[0] in common] for side in (before, after)]
    old, new = ({str(case): tally for case, tally in tallies(side).items()} for side in sides)
    differences = _differences(old, new)
    interval = paired_interval(list(differences.values()))
    verdict, needed = verdict_of(interval, margin), None
    for name, side in zip(("before", "after"), sides, strict=True):
        if unscored := sum(passed is None for _, passed in side):
            warnings.append(f"{unscored:,} of {plural(len(side), 'trial')} {name} were not scored, and are left out.")
    if verdict in ("better", "same") and any(passed is None for _, passed in sides[1]):
        strict = _failing_if_unscored(sides[1])
        if verdict_of(paired_interval(list(_differences(old, strict).values())), margin) not in (verdict, "better"):
            warnings.append(f"The scored trials say {verdict}, but that would not hold if the others failed.")
            verdict = "inconclusive"
    rates = [rate_of(each for each in side if each[0] in differences) for side in sides]
    drop = None
    if differences:
        levels = [[side[case][0] / side[case][1] for case in differences] for side in (old, new)]
        trials = (rates[0].trials + rates[1].trials) / 2 / len(differences)
        noise = TrialNoise(fmean(levels[0]), trials, correlation_between(*levels))
        drop = visible_drop(noise, len(differences))
        if verdict_of(interval, margin) == "inconclusive":
            needed = _needed(list(differences.values()), noise, margin or MARGIN)
    fell = sorted((case for case, moved in differences.items() if moved < 0), key=differences.__getitem__)
    reason = f"The verdict is {verdict}." if differences else "No case was scored on both sides."
    passed = verdict in ("better", "same") or (verdict == "inconclusive" and not evidence and bool(differences))
    # A trial that was not scored after the change counts as failed, so that a crashing judge cannot open the gate.
    cautious = _differences(old, _failing_if_unscored(sides[1]))
    if (
        passed
        and verdict == "inconclusive"
        and not lenient
        and fmean(cautious.values()) < -(MARGIN if margin is None else margin) - 1e-9
    ):
        passed = False
        reason = "The verdict is inconclusive, and the estimate is worse by more than the margin."
    caveats = list(dict.fromkeys([*judge_caveats(before), *judge_caveats(after)]))
    return EvalComparison(
        verdict=verdict,
        difference=fmean(differences.values()) if differences else None,
        interval=interval,
        margin=MARGIN if margin is None else margin,
        cases=len(differences),
        before=rates[0],
        after=rates[1],
        worse_cases=len(fell),
        better_cases=sum(moved > 0 for moved in differences.values()),
        regressions=[Moved(case, old[case], new[case]) for case in fell[:50]],
        runs_needed=needed.runs if needed else None,
        needed=needed,
        detectable_drop=drop,
        warnings=[
            *(
                w
                for side in (before, after)
                if side.header.source == "table" and side.ending
                for w in side.ending.warnings
            ),
            *warnings,
        ],
        gate=Gate(passed, reason, detectable_drop=drop, caveats=caveats),
    )


def _failing_if_unscored(outcomes: list[tuple[str, bool | None]]) -> dict[str, Tally]:
    return {str(case): tally for case, tally in tallies((case, bool(passed)) for case, passed in outcomes).items()}


def _differences(old: Mapping[str, Tally], new: Mapping[str, Tally]) -> dict[str, float]:
    return {case: new[case][0] / new[case][1] - old[case][0] / old[case][1] for case in old if case in new}


def _needed(differences: list[float], noise: TrialNoise, margin: float) -> Needed:
    """For the nearer verdict, if the difference is what it seems to be."""
    mean, count = fmean(differences), len(differences)
    variance = max(pvariance(differences), noise.of_drop(0) if count < 20 else 0)
    options: list[tuple[int, Literal["better", "worse", "same"]]] = []
    if abs(mean) > 1e-9:
        options.append((cases_to_show(abs(mean), variance), "better" if mean > 0 else "worse"))
    if (room := margin - abs(mean)) > 1e-9:  # Both ends must fit, and even with no spread the imagined case counts.
        options.append((max(cases_to_show(room, variance * 1.35), ceil(3.8 / room)), "same"))
    cases, verdict = min(options)
    more = max(cases - count, ceil(count / 10))
    return Needed(verdict, more, ceil(2 * more * noise.trials))


def _common_cases(before: Results, after: Results, shared: bool) -> tuple[set[str], list[str]]:
    old, new, warnings = before.header.cases, after.header.cases, []
    common = {case for case in old.keys() & new.keys() if not (old[case] and new[case]) or old[case] == new[case]}
    odd = {
        "only before": [case for case in old if case not in new],
        "only after": [case for case in new if case not in old],
        "edited": [case for case in old if case in new and case not in common],
    }
    if any(odd.values()):
        how = "; ".join(f"{len(cases):,} {what} ({listing(cases, 3)})" for what, cases in odd.items() if cases)
        if not (shared and common):
            remedy = f"Run both on the same cases, or give --shared to use the {len(common):,} that they share."
            place = f"{before.header.suite} and {after.header.suite}"
            raise InputError(place, f"the cases differ: {how}", remedy if common else "Run both on the same cases.")
        warnings.append(f"Cases that differ are left out: {how}.")
    checks = [[(c.name, c.judge) for c in side.header.checks if not c.agent] for side in (before, after)]
    if all(checks) and set(checks[0]) != set(checks[1]):
        warnings.append("The two were not scored by the same checks and judges, which may explain a difference.")
    return common, warnings
