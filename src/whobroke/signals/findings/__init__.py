"""Finds what went wrong within one run, with no model and no baseline. Each search is linear in the run's size."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Final

from msgspec.structs import replace

from whobroke.model.findings import CATALOGUE, Finding
from whobroke.model.path import Path, path_of
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.signals.findings import claims, expense, injection, own, repeats, stops, transit, writes

MOST_OF_A_KIND: Final = 20
_SEARCHES: Final[dict[str, Callable[[Path, Settings], Iterable[Finding]]]] = {
    "loop": repeats.loops,
    "thrash": repeats.thrash,
    "conflicting_writes": writes.conflicts,
    "injection_spread": injection.spread,
    "fan_out": expense.fan_out,
    "growing_context": expense.growing_context,
    "over_estimate": expense.over_estimate,
    "over_cap": stops.over_cap,
    "lost_context": transit.lost_context,
    "changed_value": transit.changed_values,
    "ignored_error": claims.ignored_errors,
    "unbacked_claim": claims.unbacked_claims,
    "stopped_at_cap": stops.at_cap,
    "unusable_trace": stops.unusable,
}


def findings_of(run: Run, settings: Settings) -> list[Finding]:
    """They are kept on the run, where they outlast its payloads."""
    if run.findings is None:
        run.findings = find(path_of(run), settings)
    return run.findings


def find(path: Path, settings: Settings) -> list[Finding]:
    found: list[Finding] = []
    off = settings.findings.off
    for kind, search in _SEARCHES.items():
        if kind not in off and (some := search(path, settings)):
            found += (replace(each, control=CATALOGUE[kind].control) for each in islice(some, MOST_OF_A_KIND))
    for kind, finding in settings.findings.own.items():
        if kind not in off:
            found += own.search(kind, finding, path, settings)
    return found
