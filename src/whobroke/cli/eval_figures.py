"""Defines `eval report`, `compare`, `plan` and `calibrate`, which work on our results or on another tool's."""

import sys
from pathlib import Path
from typing import Any

import click

from whobroke.cli.gates import PATH, conclude, dollars, for_ci, gated, junit_option, present, rate
from whobroke.cli.options import json_option
from whobroke.cli.output import say
from whobroke.model.text import plural


@click.command()
@click.argument("file", type=PATH)
@gated
def report(file: Path, **gate: Any) -> None:
    """Report on the results in FILE: those of `eval run`, or a CSV with the columns case, trial and passed."""
    from whobroke.evals.labelling import labelled_results

    conclude(labelled_results(file), **gate)


@click.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@click.option("--margin", type=rate, help="A difference shown to be smaller than this is `same`.  [default: 0.05]")
@click.option("--shared", is_flag=True, help="If the cases differ, use those that both have.")
@click.option("--require-evidence", "evidence", is_flag=True, help="Also exit 1 if it is inconclusive.")
@click.option(
    "--allow-inconclusive", "lenient", is_flag=True, help="Exit 0 if it is inconclusive, however bad the estimate."
)
@junit_option
@json_option
def compare(
    before: Path,
    after: Path,
    margin: float | None,
    shared: bool,
    evidence: bool,
    lenient: bool,
    junit: Path | None,
    as_json: bool,
) -> None:
    """Compare two sets of results case by case. Exit 1 if AFTER is worse, or seems worse by more than the margin."""
    from whobroke.evals import comparison
    from whobroke.evals.labelling import labelled_results
    from whobroke.report.eval_figures import comparison_blocks, comparison_lines
    from whobroke.report.junit import of_comparison

    old, new = labelled_results(before), labelled_results(after)
    old.header.suite, new.header.suite = str(before), str(after)
    found = comparison.compare(old, new, margin, shared, evidence, lenient)
    present(found, blocks := comparison_blocks(found), as_json)
    for_ci(blocks, junit, lambda: of_comparison(f"{before} against {after}", found, comparison_lines(found)))
    sys.exit(not found.gate.passed)


@click.command()
@click.argument("pilot", type=PATH, required=False)
@click.option("--difference", type=rate, default="0.1", show_default=True, help="The change in pass rate to find.")
@click.option("--rate", "level", type=rate, help="The pass rate today.")
@click.option("--trials", type=click.IntRange(1, 10_000), help="To a case.")
@click.option("--usd-per-run", "usd", type=dollars, help="What one trial costs.")
@click.option("--cases", type=click.IntRange(1), help="Also say what drop so many cases can show.")
@json_option
def plan(
    pilot: Path | None,
    difference: float,
    level: float | None,
    trials: int | None,
    usd: float | None,
    cases: int | None,
    as_json: bool,
) -> None:
    """Say how many runs `eval compare` needs to find a difference, and their cost.

    What the options leave open is taken from PILOT, a file of earlier results.
    """
    from whobroke.evals import planning
    from whobroke.evals.labelling import labelled_results
    from whobroke.report.eval_figures import plan_blocks

    if difference < 1e-4:
        raise click.UsageError("--difference must be at least 0.0001.")
    found = planning.plan(difference, labelled_results(pilot) if pilot else None, level, trials, usd, cases)
    present(found, plan_blocks(found), as_json)


@click.command()
@click.argument("file", type=PATH)
@click.option(
    "--correct", "results", type=PATH, metavar="RESULTS", help="Correct their pass rate for the judge's errors."
)
@click.option("--sample", type=click.IntRange(1), metavar="SIZE", help="FILE is results: pick so many to label.")
@click.option("--out", type=PATH, default="labels.csv", show_default=True, help="Where the sample goes.")
@click.option("--judge", metavar="NAME", help="Whose verdicts to sample, if there are several judges.")
@json_option
def calibrate(
    file: Path, results: Path | None, sample: int | None, out: Path, judge: str | None, as_json: bool
) -> None:
    """Hold a judge against people's labels in FILE, a CSV with the columns case, judge and human.

    \b
    1. whobroke eval calibrate results.jsonl --sample 60 --out labels.csv
    2. People fill in the column `human`.
    3. whobroke eval calibrate labels.csv
    4. In the suite: Judge(..., labels="labels.csv")
    """
    from whobroke.evals import calibration
    from whobroke.evals.journal import is_results
    from whobroke.evals.labelling import labelled_results, write_sample
    from whobroke.report.eval_figures import calibration_blocks

    if sample:
        count = write_sample(file, sample, judge, out)
        step = f"Hide the column `judge`, fill in `human` with pass or fail, and run: whobroke eval calibrate {out}"
        say({"path": str(out), "rows": count}, [f"Wrote {plural(count, 'row')} to {out}.", step], as_json)
        return
    if is_results(file):
        raise click.UsageError(f"{file} holds results, not labels. Add --sample 60 to pick some for people to label.")
    found = calibration.calibrate(file)
    if results:
        found.corrected = calibration.correct_results(found, labelled_results(results))
    present(found, calibration_blocks(found), as_json)
