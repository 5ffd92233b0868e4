"""Puts a comparison, a plan and a judge's calibration into words."""

from whobroke.evals.calibration import Calibration
from whobroke.evals.comparison import EvalComparison
from whobroke.evals.planning import EvalPlan
from whobroke.model.text import plural
from whobroke.report.blocks import Block, Facts, Grid, Headline
from whobroke.report.eval_text import corrected, points, shift
from whobroke.report.words import amount
from whobroke.stats.intervals import percent, range_in_words, rate_in_words


def _sees(cases: int, drop: float | None) -> str:
    if drop is None:
        return f"On {plural(cases, 'case')}, no drop is sure to show, however large."
    return f"With {plural(cases, 'case')}, a drop of {points(drop)} points or more would be detected 80% of the time."


def comparison_lines(found: EvalComparison) -> list[str]:
    moved = "" if found.difference is None else f"The difference is {shift(found.difference, found.interval)}."
    return [found.gate.reason, moved, _sees(found.cases, found.detectable_drop), *found.gate.caveats]


def comparison_blocks(found: EvalComparison) -> list[Block]:
    style = {"better": "bold green", "same": "bold green", "worse": "bold red"}.get(found.verdict, "bold")
    text = (
        found.gate.reason
        if found.difference is None
        else f"{shift(found.difference, found.interval)} on {plural(found.cases, 'case')}"
    )
    text += f", within the margin of {points(found.margin)}" * (found.verdict == "same")
    needed = []
    if more := found.needed:
        goal = f"the same within {points(found.margin)} points" if more.to_show == "same" else more.to_show
        needed = [f"About {more.cases:,} more cases, or {more.runs:,} more runs over both sides, to show it {goal}."]
    moved = f"{found.better_cases:,} better, {found.worse_cases:,} worse, of {found.cases:,}"
    return [
        Headline(found.verdict.upper(), text, style),
        Facts(
            [
                ("Before", [rate_in_words(found.before)]),
                ("After", [rate_in_words(found.after)]),
                ("Cases", [moved]),
                ("Still needed", needed),
                ("Sensitivity", [_sees(found.cases, found.detectable_drop)]),
                *(("Warning", [warning]) for warning in (*found.gate.caveats, *found.warnings)),
            ]
        ),
        Grid(
            [f"Cases that did worse ({min(10, found.worse_cases)} of {found.worse_cases:,})", ">Before", ">After"],
            [
                [each.case, *(f"{passed} of {of}" for passed, of in (each.before, each.after))]
                for each in found.regressions[:10]
            ],
        ),
    ]


def plan_blocks(plan: EvalPlan) -> list[Block]:
    size = f"{plural(plan.cases, 'case')} \u00d7 {plural(plan.trials, 'trial')} on each side: {plan.runs:,} runs"
    rate = f"{percent(plan.rate)}{', the hardest, since none was given' * plan.rate_assumed}"
    alike = "unknown, so the worst is assumed" if plan.correlation is None else f"{plan.correlation:.2f}"
    return [
        Headline("PLAN", size + ("" if plan.cost_usd is None else f", about {amount(plan.cost_usd, 'usd')}")),
        Facts(
            [
                ("Finds", [f"A difference of {points(plan.difference)} points would be detected 80% of the time."]),
                ("Assumes", [f"A pass rate of {rate}.", f"Correlation between a case's trials: {alike}."]),
                ("At hand", [_sees(plan.cases_at_hand, plan.detectable_drop)] if plan.cases_at_hand else []),
                ("Cost", ["Unknown. Give --usd-per-run, or results with costs."] * (plan.cost_usd is None)),
            ]
        ),
        Grid(
            [">Trials", ">Cases", ">Runs", ">Cost"],
            [[each.trials, f"{each.cases:,}", f"{each.runs:,}", amount(each.cost_usd, "usd")] for each in plan.options],
        ),
    ]


def calibration_blocks(found: Calibration) -> list[Block]:
    low, high = found.kappa_interval
    kappa = (
        "undefined, since all labels are alike"
        if found.kappa is None
        else f"{found.kappa:.2f} (likely {low:.2f} to {high:.2f}). This is Cohen's kappa: 0 is chance, 1 is perfect."
    )
    left = {"with no label": found.unlabelled, "that the judge did not score": found.unscored}
    good, bad = found.passes_good, found.passes_bad
    return [
        Headline("JUDGE", f"against people, on {plural(found.labelled, 'label')}"),
        Facts(
            [
                (
                    "Agrees with people",
                    [f"{percent(found.accuracy)} (likely {range_in_words(found.accuracy_interval)})"],
                ),
                ("Beyond chance", [kappa]),
                ("Passes good answers", [rate_in_words(good, "label")] if good else []),
                ("Passes bad answers", [rate_in_words(bad, "label")] if bad else []),
                ("Left out", [f"{plural(count, 'row')} {why}" for why, count in left.items() if count]),
                ("Corrected", [corrected(found.corrected)] if found.corrected else []),
                *(("Warning", [warning]) for warning in found.warnings),
            ]
        ),
        Grid(
            ["", *(f">People: {label}" for label in found.labels)],
            [[f"Judge: {label}", *row] for label, row in zip(found.labels, found.confusion, strict=True)],
        ),
    ]
