"""Works out how many runs are needed to show a difference, and what they cost."""

from statistics import fmean

from msgspec import Struct

from whobroke.evals.results import Results
from whobroke.model.errors import InputError
from whobroke.stats.power import TrialNoise, cases_for_change, correlation_within, visible_drop
from whobroke.stats.rates import rate_of, tallies


class Option(Struct):
    trials: int
    cases: int
    runs: int
    """On both sides together."""
    cost_usd: float | None


class EvalPlan(Struct, kw_only=True):
    schema_version: int = 1
    rate: float
    rate_assumed: bool
    difference: float
    correlation: float | None
    cases: int
    trials: int
    runs_per_side: int
    runs: int
    usd_per_run: float | None
    cost_usd: float | None
    options: list[Option]
    cases_at_hand: int | None
    detectable_drop: float | None


def plan(
    difference: float,
    pilot: Results | None,
    rate: float | None,
    trials: int | None,
    usd: float | None,
    cases: int | None,
) -> EvalPlan:
    """What is not given comes from the pilot. With no rate at all, it is the hardest one."""
    correlation = None
    if pilot:
        outcomes, own = pilot.outcomes(), pilot.of()
        if (seen := rate_of(outcomes)).value is None:
            raise InputError(pilot.header.suite, "no trial was scored", "Give --rate in place of these results.")
        # A few cases that all pass do not show that the rate is 100%.
        rate = (seen.value * seen.cases + 1) / (seen.cases + 2) if rate is None else rate
        correlation = correlation_within(list(tallies(outcomes).values()))
        trials, cases = trials or round(seen.trials / seen.cases), cases or seen.cases
        costs = [trial.usd + trial.judge_usd for trial in own if trial.usd is not None]
        usd = fmean(costs) if usd is None and costs else usd
    level, trials = (1 + difference) / 2 if rate is None else rate, trials or 1
    if difference > max(level, 1 - level) + 1e-9:
        raise InputError(
            "--difference", f"a rate of {level:.0%} cannot move by {difference:.0%}", "Give a smaller one."
        )

    def option(each: int) -> Option:
        needed = cases_for_change(TrialNoise(level, each, correlation), difference)
        return Option(each, needed, 2 * needed * each, usd and 2 * needed * each * usd)

    chosen = option(trials)
    return EvalPlan(
        rate=level,
        rate_assumed=rate is None,
        difference=difference,
        correlation=correlation,
        cases=chosen.cases,
        trials=trials,
        runs_per_side=chosen.runs // 2,
        runs=chosen.runs,
        usd_per_run=usd,
        cost_usd=chosen.cost_usd,
        options=[option(each) for each in sorted({1, 2, 3, 5, trials})],
        cases_at_hand=cases,
        detectable_drop=visible_drop(TrialNoise(level, trials, correlation), cases) if cases else None,
    )
