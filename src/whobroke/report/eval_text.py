"""Puts an evaluation into words."""

from collections.abc import Iterator

from whobroke.evals.calibration import Corrected
from whobroke.evals.gate import Gate
from whobroke.evals.insights import Confidence, Cost, Lucky, RoutingAudit
from whobroke.evals.prediction import Prediction, Redundancy
from whobroke.evals.seams import Seam
from whobroke.evals.summary import JudgeSummary, Summary
from whobroke.model.text import listing, plural
from whobroke.report.blocks import Block, Facts, Grid, Headline
from whobroke.report.words import amount
from whobroke.stats.intervals import percent, range_in_words, rate_in_words
from whobroke.stats.rates import Rate


def points(difference: float, sign: str = "") -> str:
    return f"{difference * 100:{sign}.{0 if abs(difference) >= 0.095 or not difference else 1}f}"


def shift(difference: float, interval: tuple[float, float]) -> str:
    """No rate can move by more than 100 points, however few cases there are."""
    low, high = (points(min(1.0, max(-1.0, end)), "+") for end in interval)
    moved = f"{points(difference, '+')} points" if difference else "no change"
    return f"{moved} (likely {low} to {high})"


def summary_blocks(summary: Summary, *, cases: bool = True) -> list[Block]:
    prediction, gate = summary.prediction, summary.gate
    live = any(each.live for each in summary.components)
    failing = f"Failing cases ({min(5, summary.failing_cases)} of {summary.failing_cases:,})"
    return [
        headline(summary),
        Facts([("Gate", list(gate_lines(gate)) if gate else []), *counts(summary)]),
        Grid(
            ["Check", "=Layer", "=Passes (likely range)", ">Not scored"],
            [[each.name, each.layer, cell(each.rate), each.unscored or ""] for each in summary.checks],
        ),
        Grid(
            ["Component", "=Alone", "=In the system", *["=Live"] * live],
            [[each.agent, *map(cell, [each.alone, each.in_place, *[each.live] * live])] for each in summary.components],
        ),
        Facts(
            [
                *(prediction_lines(prediction) if prediction else ()),
                *insight_lines(summary),
                ("Judges", [line for judge in summary.judges for line in judge_lines(judge)]),
            ]
        ),
        Grid(
            [failing, ">Failed", "First reason"],
            [[f.case, f"{f.failed} of {f.trials}", f.reason] for f in summary.failures[: 5 * cases]],
        ),
        Facts([("Warning", [warning]) for warning in summary.warnings]),
    ]


def insight_lines(summary: Summary) -> list[tuple[str, list[str]]]:
    return [
        ("Right by luck", _lucky(summary.lucky)),
        ("Routing audit", _audit(summary.routing_audit)),
        ("Cost", _cost(summary.cost)),
        ("Confidence", _confidence(summary.confidence)),
    ]


def headline(summary: Summary) -> Headline:
    gate = summary.gate
    word, style = (
        ("RESULT", "bold") if not gate else ("PASSED", "bold green") if gate.passed else ("FAILED", "bold red")
    )
    if summary.pass_rate is None:
        return Headline(word, f"{summary.suite}: none of {plural(summary.trials, 'trial')} was scored", style)
    text = f"{summary.suite}: {percent(summary.pass_rate)} pass (likely {range_in_words(summary.interval)})"
    if summary.scored_cases < summary.cases:
        return Headline(word, f"{text}, but only {summary.scored_cases:,} of {summary.cases:,} cases scored", style)
    if summary.scored < summary.trials:
        return Headline(word, f"{text}, but only {summary.scored:,} of {summary.trials:,} trials scored", style)
    return Headline(word, f"{text} on {plural(summary.cases, 'case')}", style)


def gate_lines(gate: Gate) -> Iterator[str]:
    yield gate.reason
    if gate.catches_rate is not None and gate.detectable_drop is not None:
        yield (
            f"A drop of {points(gate.detectable_drop)} points or more, to {percent(gate.catches_rate)}, would be "
            "detected 80% of the time. A smaller one may pass."
        )
    yield from gate.caveats


def counts(summary: Summary) -> Iterator[tuple[str, list[str]]]:
    parts = {"passed": summary.passed, "failed": summary.scored - summary.passed}
    parts |= {name: n for name, n in (("not scored", summary.unscored), ("not run", summary.not_run)) if n}
    error = f"; standard error {summary.stderr:.3f}, by case" if summary.stderr else ""
    yield "Trials", [", ".join(f"{count:,} {name}" for name, count in parts.items()) + error]
    yield "Stopped", [f"Early, because {summary.stopped}."] if summary.stopped else []
    reasons = [f"{count:,} \u00d7 {reason}" for reason, count in list(summary.unscored_reasons.items())[:5]]
    for component in summary.components:
        reasons += [f"{count:,} \u00d7 {component.agent}, {why}" for why, count in list(component.unscored.items())[:2]]
    yield "Not scored", reasons
    hats = list(summary.pass_hat_k_rates.items())
    shown = [f"pass^{k} {rate.value:.3f} ({range_in_words(rate.interval)})" for k, rate in hats[:4] + hats[4:][-1:]]
    yield "All of k pass", [", ".join(shown)] * (len(hats) > 1)
    if summary.trajectory and summary.outcome.trials:
        yield "Layers", [f"outcome {cell(summary.outcome)}, trajectory {cell(summary.trajectory)}"]


def cell(rate: Rate | None) -> str:
    if rate is None or rate.value is None:
        return "not scored" if rate else "-"
    return f"{percent(rate.value)} of {rate.trials:,} ({range_in_words(rate.interval)})"


def prediction_lines(found: Prediction) -> Iterator[tuple[str, list[str]]]:
    source = {"suite": "as declared", "traces": "from the traces", "assumption": "assumed, since there are no spans"}
    lines = [
        f"{percent(found.predicted)} ({range_in_words(found.predicted_interval)}) "
        f"for {found.topology}, {source[found.topology_from]}."
    ]
    lines += [f"Not tested alone, and taken never to fail: {listing(found.unmeasured)}."] * bool(found.unmeasured)
    yield "Predicted", lines
    verdict = {"lower": "lower than predicted", "higher": "higher than predicted", "no_gap": "no gap is shown"}
    yield (
        "Observed",
        [f"{rate_in_words(found.observed)}: {verdict[found.verdict]}, {shift(found.gap, found.gap_interval)}."],
    )
    for seam in found.seams:
        yield "Where it is lost", [_seam(seam), seam.evidence]
    if found.verdict == "lower" and not found.seams:
        untested = f"The loss may lie in {listing(found.unmeasured)}, or the" if found.unmeasured else "The"
        yield (
            "Where it is lost",
            [f"There is not enough evidence to say. {untested} system's cases may be harder than the agents' own."],
        )
    for redundancy in found.redundancy:
        yield "Redundancy", [redundancy.evidence, *_price(redundancy)]
    if found.verdict == "higher" and not found.redundancy:
        yield "Redundancy", ["None shows. The agents may fail on the same cases, or their own cases may be the harder."]


def _seam(seam: Seam) -> str:
    what = {
        "handoff": f"The hand-off from {seam.sender} to {seam.receiver}",
        "misrouting": f"Misrouting by {seam.sender}",
        "correlated_errors": f"Correlated errors of {listing(seam.agents)}",
        "missed_retry": f"Errors of {seam.agents[0]} that go unnoticed",
        "in_place": f"What {seam.receiver} gets from {seam.sender or 'the user'}",
    }[seam.kind]
    return f"{what} is suspect." if seam.explains is None else f"{what}: about {points(seam.explains)} points."


def _so_many(mean: float, noun: str) -> str:
    return f"{amount(round(mean, 2), 'count')} {noun}{'s' * (round(mean, 2) != 1)}"


def _price(found: Redundancy) -> list[str]:
    parts = [_so_many(found.turns, "agent turn")]
    parts += [f"{found.tokens:,.0f} tokens"] if found.tokens else []
    parts += [amount(found.usd, "usd")] if found.usd else []
    return [f"That takes {listing(parts)} a trial."] * bool(found.turns)


def _lucky(lucky: Lucky | None) -> list[str]:
    if not lucky or not lucky.broken:
        return [f"{rate_in_words(lucky.rate, 'right outcome')} had a broken step."] if lucky else []
    broken = listing([f"{name} ({count:,})" for name, count in lucky.broken.items()])
    return [
        f"{rate_in_words(lucky.rate, 'right outcome')} had a broken step: {broken}.",
        f"Such as {listing(lucky.cases[:3])}.",
    ]


def _audit(audit: RoutingAudit | None) -> list[str]:
    if audit is None:
        return []
    saved = [_so_many(audit.agents_saved, "agent turn")]
    saved += [_so_many(audit.model_calls_saved, "model call")] if audit.model_calls_saved else []
    saved += [amount(audit.usd_saved, "usd")] if audit.usd_saved else []
    by = listing([f"{agent} ({count:,})" for agent, count in audit.better_by_agent.items()])
    return [
        f"A skipped agent would have put right {rate_in_words(audit.better)}{f': {by}' if by else ''}.",
        f"One would have spoilt {rate_in_words(audit.worse)}. Skipping saves {listing(saved)} a trial.",
    ]


def _cost(cost: Cost | None) -> list[str]:
    if cost is None:
        return []
    lines = []
    if cost.usd_per_success is not None:
        low, high = cost.usd_per_success_interval or (None, None)
        likely = "" if low is None else f" ({amount(low, 'usd')} to {amount(high, 'usd') if high else 'any amount'})"
        each = f"{amount(cost.usd_per_trial, 'usd')} a trial, over {cost.priced_trials:,}"
        lines.append(f"{amount(cost.usd_per_success, 'usd')} per success{likely}; {each}.")
    elif cost.tokens_per_success is not None:
        lines.append(f"{cost.tokens_per_success:,.0f} tokens per success.")
    if cost.spent_usd:
        judges = f", {amount(cost.judges_usd, 'usd')} of it for judges" if cost.judges_usd else ""
        lines.append(f"{'At least ' * bool(cost.unpriced_models)}{amount(cost.spent_usd, 'usd')} in all{judges}.")
    return lines + [f"The cost of {listing(cost.unpriced_models)} is unknown: see [prices]."] * bool(
        cost.unpriced_models
    )


def _confidence(found: Confidence | None) -> list[str]:
    if found is None:
        return []
    verdict = found.verdict.replace("no_gap", "no gap is shown").capitalize()
    lines = [
        f"{verdict}: it states {percent(found.stated)}, and is right in {rate_in_words(found.observed)}. "
        f"Brier score {found.brier:.3f}."
    ]
    bands = [f"Stated {percent(band.stated)}: right in {rate_in_words(band.observed)}" for band in found.bands]
    return lines + bands * (len(bands) > 1)


def judge_lines(judge: JudgeSummary) -> list[str]:
    kappa = "" if judge.kappa is None else f", and an agreement beyond chance of {judge.kappa:.2f} out of 1"
    state = (
        f"{plural(judge.labelled, 'label')}{kappa}" if judge.calibrated else "not yet checked against people's labels"
    )
    return [f"{judge.name} ({judge.model}): {state}.", *([corrected(judge.corrected)] if judge.corrected else [])]


def corrected(found: Corrected) -> str:
    passes = f"The judge passes {rate_in_words(found.judged)}."
    if found.rate is None or found.interval is None:
        return f"{passes} That cannot be corrected, since the labels do not show it to be better than chance."
    return f"{passes} Without its known errors: {percent(found.rate)} ({range_in_words(found.interval)})."
