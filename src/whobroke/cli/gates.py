"""Holds the options and the output that the `eval` commands share."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click

from whobroke.cli.options import Command, json_option, with_options
from whobroke.cli.output import show

if TYPE_CHECKING:
    from whobroke.evals.results import Results
    from whobroke.report.blocks import Block

PATH: Final = click.Path(dir_okay=False, path_type=Path)


def rate(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise ValueError(f"{text!r} is no rate. Write it as 0.8 or 80%.")
    return value


def dollars(text: str) -> float:
    if not 0 < (value := float(text.removeprefix("$"))) < 1e12:
        raise ValueError("It must be above 0.")
    return value


junit_option: Final = click.option("--junit", type=PATH, help="Also write JUnit XML.")


def gated(command: Command) -> Command:
    return with_options(
        command,
        click.option("--min", "least", type=rate, help="Exit 1 under this pass rate. Unscored trials count as failed."),
        click.option("--require-evidence", "evidence", is_flag=True, help="Hold the interval's low end to --min."),
        junit_option,
        json_option,
    )


def present(result: Any, blocks: "Sequence[Block]", as_json: bool) -> None:
    from whobroke.report.blocks import for_terminal
    from whobroke.report.jsonout import to_json

    print(to_json(result)) if as_json else show(for_terminal(blocks))


def for_ci(blocks: "Sequence[Block]", junit: Path | None, xml: Callable[[], bytes]) -> None:
    from whobroke.report.blocks import markdown

    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.write_bytes(xml())
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as file:
            file.write(markdown(blocks))


def conclude(results: "Results", least: float | None, evidence: bool, junit: Path | None, as_json: bool) -> None:
    from whobroke.evals.summary import summarise
    from whobroke.report import eval_text
    from whobroke.report.junit import of_results

    summary = summarise(results, least, evidence)
    gate, blocks = summary.gate, eval_text.summary_blocks(summary, cases=results.header.source != "table")
    present(summary, blocks, as_json)
    for_ci(blocks, junit, lambda: of_results(results, gate, eval_text.gate_lines(gate) if gate else ()))
    sys.exit(bool(gate and not gate.passed))
