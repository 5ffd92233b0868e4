"""Finds what a pass rate hides: luck, skipped agents, cost and misplaced confidence."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Final, Literal

from msgspec import Struct

from whobroke.evals.results import Trial, total
from whobroke.stats.intervals import of_mean
from whobroke.stats.paired import paired_interval
from whobroke.stats.rates import Rate, per_success, rate_of

_BANDS: Final = (0.0, 0.5, 0.7, 0.8, 0.9, 1.0)


class Lucky(Struct):
    rate: Rate
    """Among the trials whose outcome was right."""
    broken: dict[str, int]
    cases: list[str]


def lucky(trials: Sequence[Trial]) -> Lucky | None:
    """Only an agent's last try counts: one that a retry put right is no luck."""
    outcomes, broken = [], Counter[str]()
    for trial in trials:
        last = {step.agent: step.passed for step in trial.steps}
        checked = {f"agent {agent}": passed for agent, passed in last.items()}
        checked |= {f"check {v.check}": v.passed for v in trial.verdicts if v.layer == "trajectory"}
        if trial.outcome and any(passed is not None for passed in checked.values()):
            broken.update(failed := [name for name, passed in checked.items() if passed is False])
            outcomes.append((trial.case, bool(failed)))
    cases = list(dict.fromkeys(case for case, was in outcomes if was))
    return Lucky(rate_of(outcomes), dict(broken.most_common()), cases[:20]) if outcomes else None


class RoutingAudit(Struct):
    changed: Rate
    better: Rate
    worse: Rate
    better_by_agent: dict[str, int]
    agents_saved: float
    """With the next two, by skipping, in the average trial."""
    model_calls_saved: float | None
    usd_saved: float | None


def routing_audit(trials: Sequence[Trial]) -> RoutingAudit | None:
    audited = [(trial, trial.audit) for trial in trials if trial.audit is not None and trial.outcome is not None]
    if not audited:
        return None
    changed = [(trial, _differs(trial.outcome, [each.outcome for each in others])) for trial, others in audited]
    skipped = [each for _, others in audited for each in others]
    calls, usd = total(each.own_calls for each in skipped), total(each.own_usd for each in skipped)
    rescuers = Counter(each.agent for trial, others in audited if not trial.outcome for each in others if each.outcome)
    return RoutingAudit(
        rate_of((trial.case, differs) for trial, differs in changed),
        rate_of((trial.case, differs and not trial.outcome) for trial, differs in changed),
        rate_of((trial.case, differs and trial.outcome) for trial, differs in changed),
        dict(rescuers.most_common()),
        len(skipped) / len(audited),
        calls and calls / len(audited),
        usd and usd / len(audited),
    )


def _differs(outcome: bool | None, others: list[bool | None]) -> bool | None:
    return True if (not outcome) in others else None if None in others else False


class Cost(Struct):
    priced_trials: int
    usd_per_trial: float | None
    usd_per_success: float | None
    usd_per_success_interval: tuple[float, float | None] | None
    tokens_per_success: float | None
    spent_usd: float
    """On the whole evaluation, as far as it is known: components, audits and judges too."""
    judges_usd: float
    unpriced_models: list[str]


def cost(trials: Sequence[Trial], everything: Sequence[Trial]) -> Cost | None:
    """Failed trials are paid for too. The mean cost is that of the trials whose cost is known."""
    if not any(trial.models or trial.judge_usd or trial.unpriced for trial in everything):
        return None
    rate = rate_of((trial.case, trial.passed) for trial in trials)
    usd, tokens = _by_case([(t.case, t.usd) for t in trials]), _by_case([(t.case, t.tokens) for t in trials])
    each = fmean(usd) if usd else None
    spread = of_mean(each, stdev(usd), len(usd)) if each and len(usd) > 1 else None
    return Cost(
        sum(trial.usd is not None for trial in trials),
        each,
        each / rate.value if each is not None and rate.value else None,
        per_success(each, spread, rate) if each and spread and rate.value else None,
        fmean(tokens) / rate.value if tokens and rate.value else None,
        sum(trial.spent for trial in everything),
        sum(trial.judge_usd for trial in everything),
        sorted({model for trial in everything for model in trial.unpriced}),
    )


def _by_case(values: Sequence[tuple[str, float | None]]) -> list[float]:
    found: defaultdict[str, list[float]] = defaultdict(list)
    for case, value in values:
        if value is not None:
            found[case].append(value)
    return [fmean(each) for each in found.values()]


class Band(Struct):
    stated: float
    observed: Rate


class Confidence(Struct):
    verdict: Literal["overconfident", "underconfident", "miscalibrated", "no_gap"]
    stated: float
    observed: Rate
    gap_interval: tuple[float, float]
    """Stated less observed."""
    brier: float
    bands: list[Band]


def confidence(trials: Sequence[Trial]) -> Confidence | None:
    stated = [(t.case, t.confidence, t.outcome) for t in trials if t.confidence is not None and t.outcome is not None]
    if not stated:
        return None

    def band(rows: list[tuple[str, float, bool]]) -> Band:
        said = fmean(_by_case([(case, value) for case, value, _ in rows]))
        return Band(said, rate_of((case, right) for case, _, right in rows))

    groups: defaultdict[int, list[tuple[str, float, bool]]] = defaultdict(list)
    for row in stated:
        groups[sum(row[1] >= edge for edge in _BANDS[:-1])].append(row)
    bands, whole = [band(rows) for _, rows in sorted(groups.items())], band(stated)
    low, high = paired_interval(_by_case([(case, value - right) for case, value, right in stated]))
    off = any(not b.observed.interval[0] - 0.05 <= b.stated <= b.observed.interval[1] + 0.05 for b in bands)
    return Confidence(
        "overconfident" if low > 0 else "underconfident" if high < 0 else "miscalibrated" if off else "no_gap",
        whole.stated,
        whole.observed,
        (low, high),
        fmean((value - right) ** 2 for _, value, right in stated),
        bands,
    )
