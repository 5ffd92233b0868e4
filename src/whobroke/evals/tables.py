"""Reads other tools' results from CSV."""

import unicodedata
from collections import Counter
from pathlib import Path
from typing import Final

from whobroke.evals.data import digest
from whobroke.evals.journal import is_results, read_results
from whobroke.evals.results import Ending, Header, Results, Trial, Verdict
from whobroke.ingest.cells import read_truth
from whobroke.ingest.sheets import Spreadsheet, plain_name, read_sheet
from whobroke.model.errors import InputError
from whobroke.model.text import listing

CASE: Final = ("case", "case_id", "task", "task_id", "test_case", "sample_id", "example_id", "test", "id", "name")
_TRIAL: Final = ("trial", "trial_id", "epoch", "repeat", "repetition", "attempt")
_PASSED: Final = ("passed", "pass", "success", "correct", "result", "outcome", "verdict", "reward", "score")
_SUMS: Final = frozenset({"total", "totals", "grand_total", "sum", "average", "mean", "count", "pass_rate", "overall"})
_REMEDY: Final = "Give a header row with the columns case, trial and passed."


def load_results(path: Path) -> Results:
    return read_results(path) if is_results(path) else _read_table(path)


def find_column(sheet: Spreadsheet, spellings: tuple[str, ...], remedy: str) -> int:
    if (index := sheet.find(spellings)) is None:
        found = listing([repr(name[:30]) for name in sheet.header.cells if name])
        raise InputError(sheet.place, f"there is no column {spellings[0]!r}, only {found}", remedy)
    if sheet.names.count(sheet.names[index]) > 1:
        raise InputError(sheet.place, f"two columns are named {sheet.names[index]!r}", "Rename or remove one.")
    return index


def without_footer(sheet: Spreadsheet) -> tuple[Spreadsheet, list[str]]:
    """Less the totals and notes under the table, with a warning for each. Refuses rows that overflow the header."""
    rows, warnings = list(sheet.rows), []
    while rows:
        first = next(filter(None, rows[-1].cells))
        could_be_case = len(sheet.names) == len(rows[-1].cells) == 2
        if not (plain_name(first) in _SUMS or (rows[-1].filled == 1 and " " in first and not could_be_case)):
            break
        warnings.append(f"Line {rows.pop().line} of {sheet.path} was taken for a total or a note, and left out.")
    for row in rows:
        if any(row.cells[len(sheet.header.cells) :]):
            raise InputError(f"{sheet.path}:{row.line}", "has more cells than the header", "Quote text with commas.")
    return sheet._replace(rows=rows), warnings


def _read_table(path: Path) -> Results:
    """Without a column of trials, a case's rows are its trials."""
    sheet = read_sheet(path, (*CASE, *_TRIAL, *_PASSED), _REMEDY)
    key, result = find_column(sheet, CASE, _REMEDY), find_column(sheet, _PASSED, _REMEDY)
    sheet, warnings = without_footer(sheet)
    if not sheet.rows:
        raise InputError(sheet.place, "there are no results under the header", _REMEDY)
    results = Results(Header(suite=path.name, source="table", cases_digest="", cases={}), ending=Ending(None, warnings))
    counts: Counter[str] = Counter()
    seen: dict[tuple[str, str], str] = {}
    spelt: dict[str, str] = {}
    for case, trial, passed in zip(*map(sheet.column, (key, sheet.find(_TRIAL), result)), strict=True):
        if not case.text:
            raise InputError(case.place, "this row names no case", "Fill the case in on every row.")
        name = unicodedata.normalize("NFKC", case.text)
        name = name.removesuffix(".0") if name.removesuffix(".0").isdecimal() else name
        if name not in counts and (other := spelt.setdefault(name.casefold(), name)) != name:
            warnings.append(f"{case.place}: {name!r} and {other!r} differ only in case, and count as two cases.")
        if trial.text and (first := seen.setdefault((name, trial.text), case.place)) != case.place:
            cause = f"trial {trial.text} of the case {name!r} is also at {first}"
            raise InputError(case.place, cause, "Keep one, or put each run's results in a file of its own.")
        truth = read_truth(passed)
        reason = "" if truth else f"its cell is {passed.text or 'empty'}"
        results.add(Trial(case=name, trial=counts[name], verdicts=[Verdict("passed", truth, reason)]))
        counts[name] += 1
    results.header.cases, results.header.cases_digest = dict.fromkeys(counts, ""), digest(sorted(counts))
    return results
