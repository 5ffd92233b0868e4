"""Compares a judge's verdicts with people's labels."""

import csv
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from msgspec import Struct

from whobroke.evals.results import CheckInfo, Material, Results, Trial, Verdict
from whobroke.evals.tables import CASE, find_column, without_footer
from whobroke.ingest.cells import Cell, is_blank, read_truth, truth_value
from whobroke.ingest.sheets import read_sheet
from whobroke.model.errors import InputError
from whobroke.model.text import listing, plural, shorten
from whobroke.stats import agreement
from whobroke.stats.rates import Rate, rate_of, shares

ENOUGH_LABELS: Final = 30
VERDICTS: Final = ["pass", "fail"]
COLUMNS: Final = ["case", "input", "output", "expected", "human", "judge", "judge_id"]
_JUDGE: Final = ("judge", "judge_verdict", "judge_label", "llm", "predicted")
_HUMAN: Final = ("human", "human_label", "human_verdict", "person", "label")
_MOST_LABELS: Final = 12
_CELL: Final = 32_000
"""A spreadsheet's cell holds 32,767 characters."""
_REMEDY: Final = "Give a header row with the columns case, judge and human."


class Corrected(Struct):
    judged: Rate
    rate: float | None
    interval: tuple[float, float] | None


class Calibration(Struct, kw_only=True):
    schema_version: int = 1
    labelled: int
    unlabelled: int
    unscored: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    kappa: float | None
    kappa_interval: tuple[float, float]
    labels: list[str]
    confusion: list[list[int]]
    """The judge's labels down, and people's across."""
    passes_good: Rate | None = None
    passes_bad: Rate | None = None
    judge: str | None = None
    corrected: Corrected | None = None
    warnings: list[str] = []


def calibrate(path: Path) -> Calibration:
    sheet = read_sheet(path, (*CASE, *_JUDGE, *_HUMAN), _REMEDY)
    columns = find_column(sheet, _JUDGE, _REMEDY), find_column(sheet, _HUMAN, _REMEDY)
    sheet, warnings = without_footer(sheet)
    judged, human = map(sheet.column, columns)
    verdicts = all(truth_value(cell) in (0, 1) for cell in judged if not is_blank(cell))

    def label(cell: Cell) -> str | None:
        return None if is_blank(cell) else VERDICTS[not read_truth(cell)] if verdicts else cell.text.casefold()

    rows = [
        (case.text or case.place, label(one), label(other))
        for case, one, other in zip(sheet.column(sheet.find(CASE)), judged, human, strict=True)
    ]
    pairs = Counter((one, other) for _, one, other in rows if one and other)
    if not pairs:
        raise InputError(
            sheet.place, "no row has both a verdict and a label", "Fill the column human with pass or fail."
        )
    labels = VERDICTS if verdicts else sorted({each for pair in pairs for each in pair})
    if not verdicts:
        _refuse_strays(judged, human, labels)
    confusion = [[pairs[one, other] for other in labels] for one in labels]
    accuracy = rate_of((case, one == other) for case, one, other in rows if one and other)
    kappa, kappa_interval = agreement.kappa(confusion)
    good, bad = agreement.pass_rates(confusion) if verdicts else (None, None)
    if len(ids := {cell.text for cell in sheet.column(sheet.find(["judge_id"]))} - {""}) > 1:
        raise InputError(sheet.place, f"the rows are of {len(ids)} different judges", "Give each judge its own file.")
    if pairs.total() < ENOUGH_LABELS:
        warnings.append(f"{plural(pairs.total(), 'label')} are too few to calibrate a judge; {ENOUGH_LABELS} would do.")
    return Calibration(
        labelled=pairs.total(),
        unlabelled=sum(other is None for _, _, other in rows),
        unscored=sum(one is None and other is not None for _, one, other in rows),
        accuracy=accuracy.value or 0.0,
        accuracy_interval=accuracy.interval,
        kappa=kappa,
        kappa_interval=kappa_interval,
        labels=labels,
        confusion=confusion,
        passes_good=good,
        passes_bad=bad,
        judge=next(iter(ids), None),
        warnings=warnings,
    )


def _refuse_strays(judged: list[Cell], human: list[Cell], labels: list[str]) -> None:
    """Labels of the user's own are fine. A score, or a slip among passes and failures, is not."""
    filled = [cell for cell in judged if not is_blank(cell)]
    odd = [cell for cell in filled if truth_value(cell) not in (0, 1)]
    if len(labels) > _MOST_LABELS or (10 * len(odd) <= len(filled) and not any(c.text == odd[0].text for c in human)):
        read_truth(odd[0])
    if not {cell.text.casefold() for cell in filled} & {cell.text.casefold() for cell in human}:
        raise InputError(filled[0].place, "the judge and people have no label in common", "Write both the same way.")


def judged_by(results: Results, check: str, agent: str = "") -> list[tuple[Trial, Verdict]]:
    return [(t, verdict) for t in results.of(agent) for verdict in t.verdicts if verdict.check == check]


def correct(counts: agreement.Counts, outcomes: Sequence[tuple[str, bool | None]]) -> Corrected:
    rate, interval = agreement.corrected(counts, shares(outcomes)) or (None, None)
    return Corrected(rate_of(outcomes), rate, interval)


def correct_results(calibration: Calibration, results: Results) -> Corrected:
    """The judge's own pass rate in these results. In another tool's, every verdict is taken to be the judge's."""
    name = results.header.suite
    if calibration.labels != VERDICTS:
        raise InputError(name, "only a pass rate can be corrected", "Label the cases pass or fail.")
    if results.header.source == "table":
        return correct(calibration.confusion, results.outcomes())
    judges = [check for check in results.header.checks if check.judge and calibration.judge in (None, check.judge)]
    if len(judges) != 1:
        raise InputError(name, "the labels are not of one judge in these results", "Pick a sample with --sample.")
    found = judged_by(results, judges[0].name, judges[0].agent)
    return correct(calibration.confusion, [(trial.case, verdict.passed) for trial, verdict in found])


def judge_in(results: Results, judge: str | None) -> CheckInfo:
    judges = {f"{c.agent}.{c.name}" if c.agent else c.name: c for c in results.header.checks if c.judge}
    if not (check := judges.get(judge) if judge else next(iter(judges.values())) if len(judges) == 1 else None):
        remedy = (
            f"Choose one with --judge: {listing(list(judges))}." if judges else "Give results of a suite with a Judge."
        )
        raise InputError(results.header.suite, "there is not one judge to sample", remedy)
    return check


def sample_rows(results: Results, check: CheckInfo, size: int) -> list[dict[str, str]]:
    """At random, so that the error rates are fair, and from as many different cases as there are."""
    found: dict[tuple[str | None, str], tuple[str, Material, bool]] = {}
    for trial, verdict in judged_by(results, check.name, check.agent):
        if verdict.material and verdict.passed is not None:
            found.setdefault(
                (verdict.material.input, verdict.material.output), (trial.case, verdict.material, verdict.passed)
            )
    if not found:
        raise InputError(results.header.suite, "the judge scored no trial", "`whobroke eval report` says why.")
    rows, seen = random.Random(0).sample(list(found.values()), len(found)), Counter[str]()
    rounds = []
    for case, _, _ in rows:
        seen[case] += 1
        rounds.append(seen[case])
    chosen = [row for _, row in sorted(zip(rounds, rows, strict=True), key=lambda each: each[0])][:size]
    cells = (
        (*map(_as_text, (case, shown.input, shown.output, shown.expected)), "", VERDICTS[not passed], check.judge or "")
        for case, shown, passed in chosen
    )
    return [dict(zip(COLUMNS, each, strict=True)) for each in cells]


def write_rows(path: Path, rows: Sequence[dict[str, str]]) -> None:
    draft = path.with_name(f".{path.name}.part")
    with draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows)
    draft.replace(path)


def _as_text(cell: str | None) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    text = shorten((cell or "").replace("\0", "\ufffd"), _CELL)
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") else text
