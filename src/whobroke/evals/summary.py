"""Sums results up in the figures of a report. The field names are those of the JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct

from whobroke.evals import insights
from whobroke.evals.calibration import ENOUGH_LABELS, Corrected, correct, judged_by
from whobroke.evals.drift import differences
from whobroke.evals.gate import Gate, gate
from whobroke.evals.prediction import Prediction, predict
from whobroke.evals.results import CheckInfo, Results, Trial
from whobroke.llm.providers import family
from whobroke.model.text import listing, plural, shorten
from whobroke.stats import agreement
from whobroke.stats.rates import Rate, pass_hat, rate_of, shares, standard_error, tallies

_MOST_K: Final = 50
_MOST_LISTED: Final = 50


class CheckRate(Struct):
    name: str
    layer: str
    rate: Rate
    unscored: int


class ComponentRates(Struct):
    agent: str
    alone: Rate | None
    in_place: Rate | None
    """In the system's trials."""
    live: Rate | None
    unscored: dict[str, int]


class FailedCase(Struct):
    case: str
    failed: int
    trials: int
    reason: str
    run: str | None


class JudgeSummary(Struct):
    name: str
    model: str
    calibrated: bool
    labelled: int
    kappa: float | None
    corrected: Corrected | None


class Summary(Struct, kw_only=True):
    schema_version: int = 1
    suite: str
    cases_digest: str
    pass_rate: float | None
    stderr: float | None
    interval: tuple[float, float]
    cases: int
    scored_cases: int
    trials: int
    passed: int
    scored: int
    unscored: int
    not_run: int
    stopped: str | None
    pass_hat_k: dict[str, float | None]
    pass_hat_k_rates: dict[str, Rate]
    outcome: Rate
    trajectory: Rate | None
    checks: list[CheckRate]
    components: list[ComponentRates]
    prediction: Prediction | None
    lucky: insights.Lucky | None
    routing_audit: insights.RoutingAudit | None
    cost: insights.Cost | None
    confidence: insights.Confidence | None
    judges: list[JudgeSummary]
    unscored_reasons: dict[str, int]
    failing_cases: int
    failures: list[FailedCase]
    warnings: list[str]
    gate: Gate | None

    @property
    def whole(self) -> Rate:
        return Rate(self.pass_rate, self.interval, self.passed, self.scored, self.scored_cases)


def summarise(results: Results, least: float | None = None, evidence: bool = False) -> Summary:
    header, trials, outcomes = results.header, results.of(), results.outcomes()
    rate, counts = rate_of(outcomes), list(tallies(outcomes).values())
    # As far as at least half of the cases have that many scored trials.
    most = min(_MOST_K, sorted(scored for _, scored in counts)[len(counts) // 2]) if counts else 0
    hats = {str(k): pass_hat(counts, k) for k in range(1, most + 1)}
    paths = rate_of((trial.case, trial.trajectory) for trial in trials)
    failures, verdict = _failures(trials), gate(outcomes, least, evidence)
    caveats = judge_caveats(results)
    if verdict:
        verdict.caveats = caveats
    return Summary(
        suite=header.suite,
        cases_digest=header.cases_digest,
        pass_rate=rate.value,
        stderr=standard_error(shares(outcomes)),
        interval=rate.interval,
        cases=len({case for case, _ in outcomes}),
        scored_cases=rate.cases,
        trials=len(outcomes),
        passed=rate.passed,
        scored=rate.trials,
        unscored=len(trials) - rate.trials,
        not_run=len(outcomes) - len(trials),
        stopped=results.ending.stopped if results.ending else "the run has not ended",
        pass_hat_k={k: each.value for k, each in hats.items()},
        pass_hat_k_rates=hats,
        outcome=rate_of((trial.case, trial.outcome) for trial in trials),
        trajectory=paths if paths.trials else None,
        checks=_checks(results, trials),
        components=[_component(results, trials, agent) for agent in header.components],
        prediction=predict(results),
        lucky=insights.lucky(trials),
        routing_audit=insights.routing_audit(trials),
        cost=insights.cost(trials, list(results.trials.values())),
        confidence=insights.confidence(trials),
        judges=[_judge(results, check) for check in header.checks if check.judge],
        unscored_reasons=_reasons([trial.reason for trial in trials if trial.passed is None]),
        failing_cases=len(failures),
        failures=failures[:_MOST_LISTED],
        warnings=[*_warnings(results, trials), *([] if verdict else caveats)],
        gate=verdict,
    )


def _reasons(reasons: list[str]) -> dict[str, int]:
    """Without what a judge said in place of a verdict, which differs each time."""
    first: dict[str, str] = {}
    counts = Counter(first.setdefault(each.partition("verdict: ")[0], shorten(each, 240)) for each in reasons)
    return dict(counts.most_common(10))


def _checks(results: Results, trials: Sequence[Trial]) -> list[CheckRate]:
    outcomes: defaultdict[str, list[tuple[str, bool | None]]] = defaultdict(list)
    layers = {}
    for trial in trials:
        for verdict in trial.verdicts:
            outcomes[verdict.check].append((trial.case, verdict.passed))
            layers[verdict.check] = verdict.layer
    found = []
    for check in results.header.checks:
        if not check.agent and (own := outcomes.get(check.name)):
            rate = rate_of(own)
            found.append(CheckRate(check.name, layers[check.name], rate, len(own) - rate.trials))
    return found


def _component(results: Results, trials: Sequence[Trial], agent: str) -> ComponentRates:
    def placed(runs: Sequence[Trial]) -> Rate | None:
        found = [(run.case, step.passed) for run in runs for step in run.first_steps() if step.agent == agent]
        return rate_of(found) if found else None

    own, live = results.of(agent), results.ending.live if results.ending else []
    steps = [step for trial in (*trials, *live) for step in trial.first_steps() if step.agent == agent]
    alone = rate_of((trial.case, trial.passed) for trial in own) if own else None
    unscored = _reasons([work.reason for work in (*own, *steps) if work.passed is None])
    return ComponentRates(agent, alone, placed(trials), placed(live), unscored)


def _failures(trials: Sequence[Trial]) -> list[FailedCase]:
    """Those that fail most often first."""
    by_case: defaultdict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        by_case[trial.case].append(trial)
    found = [
        FailedCase(case, len(failed), len(own), failed[0].reason, failed[0].run)
        for case, own in by_case.items()
        if (failed := [trial for trial in own if trial.passed is False])
    ]
    return sorted(found, key=lambda each: -each.failed / each.trials)


def _judge(results: Results, check: CheckInfo) -> JudgeSummary:
    counts = check.agreement
    labelled = sum(map(sum, counts or ()))
    outcomes = [(trial.case, verdict.passed) for trial, verdict in judged_by(results, check.name, check.agent)]
    return JudgeSummary(
        f"{check.agent}.{check.name}" if check.agent else check.name,
        check.model or "",
        labelled >= ENOUGH_LABELS,
        labelled,
        agreement.kappa(counts)[0] if counts else None,
        correct(counts, outcomes) if counts else None,
    )


def judge_caveats(results: Results) -> list[str]:
    """About the judges that the system's pass rate rests on."""
    found = []
    for check in results.header.checks:
        if check.judge and not check.agent:
            labelled, rests = sum(map(sum, check.agreement or ())), f"This rests on the judge {check.name!r}, which"
            if labelled < ENOUGH_LABELS:
                why = f"it has {plural(labelled, 'label')} of the {ENOUGH_LABELS} needed"
                why = "its labels were made for another rubric or model" if check.stale_labels else why
                found.append(f"{rests} is uncalibrated: {why}. See `whobroke eval calibrate --help`.")
            elif check.agreement and (kappa := agreement.kappa(check.agreement)[0] or 0) < 0.4:
                found.append(f"{rests} agrees poorly with people: kappa {kappa:.2f} on {labelled:,} labels.")
    return found


def _warnings(results: Results, trials: Sequence[Trial]) -> Iterator[str]:
    header, ending = results.header, results.ending
    yield from ending.warnings if ending else ()
    workers = {family(model): model for trial in results.trials.values() for model in trial.models}
    applied = {verdict.check for trial in trials for verdict in trial.verdicts}
    agents = list(dict.fromkeys(step.agent for trial in trials for step in trial.steps))
    for check in header.checks:
        if check.model and (worker := workers.get(family(check.model))):
            yield (
                f"The judge {check.name!r} ({check.model}) is of the same model family as {worker}, which did the "
                "work. Models favour their own kind, so take a judge of another family."
            )
        if not (check.agent or check.judge or check.name in applied) and any(t.error is None for t in trials):
            lacking = (
                "Recorded runs have no expected values."
                if header.source == "traces"
                else "Check its agents, and the cases' fields."
            )
            yield f"The check {check.name!r} applied to no trial. {lacking}"
    if trials and (unseen := [agent for agent in header.agents if agent not in agents]):
        seen = (
            f"They show {listing(agents)}; [agents] in the settings adds others."
            if agents
            else "They show no agent: see docs/evals.md, under Spans."
        )
        yield f"The system's traces never show {listing(unseen)}. {seen}"
    if header.source == "run":
        yield from _unlike_reality(results, trials)


def _unlike_reality(results: Results, trials: Sequence[Trial]) -> Iterator[str]:
    live = results.ending.live if results.ending else []
    for agent in ("", *results.header.components):
        cases = list({trial.case: trial for trial in results.of(agent)}.values())
        sources = [
            ("live", live),
            *([("in place", list({trial.case: trial for trial in trials}.values()))] if agent else []),
        ]
        for where, runs in sources:
            real = runs
            if agent:
                steps = [(run, step) for run in runs for step in run.first_steps() if step.agent == agent]
                real = [Trial(case="", trial=0, shape=s.shape, size=s.size, labels=run.labels) for run, s in steps]
            if found := differences(cases, real, where):
                whose = f"The cases of {agent}" if agent else "The cases"
                yield f"{whose} differ from real inputs: {'; '.join(found[:3])}. `whobroke eval cases` adds real ones."
                break
