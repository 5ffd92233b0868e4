"""The built-in rule: a tool, a model or a whole workflow that fails about half the time. It needs no baseline."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import log
from typing import Final, NamedTuple

from whobroke.measure.record import CallTally, RunBrief
from whobroke.model.clock import DAY, HOUR
from whobroke.model.names import without_ids
from whobroke.model.problem import Problem
from whobroke.model.text import listing, plural
from whobroke.stats.intervals import share_in_words
from whobroke.stats.outage import failing_since

_WHOLE_RUNS: Final = "(whole runs)"
"""Stands as the component when the runs themselves fail."""
_BAR: Final = 11.0
_USUAL_RUNS_PER_DAY: Final = 2000
_USUAL_FAILURES: Final = (0.05, 0.25)
"""The share that is put up with: half as much again as before the last hour, within these bounds."""


class _Failing(NamedTuple):
    workflow: str
    kind: str
    name: str
    runs: list[tuple[RunBrief, CallTally]]
    errors: Counter[str]


def outages(briefs: Sequence[RunBrief], known: Sequence[Problem], now: int | None) -> list[Problem]:
    """Each workflow is judged apart. Whatever has the same commonest error shares one outage.

    `known` are the outages that are open. With no `now`, each workflow is judged as of its last run.
    """
    calls: defaultdict[tuple[str, str, str], list[tuple[RunBrief, CallTally]]] = defaultdict(list)
    for brief in briefs:
        for tally in brief.tallies:
            calls[brief.workflow, tally.kind, tally.name or _WHOLE_RUNS].append((brief, tally))
    homes = {(place, name): each.key for each in known for place in each.workflows for name in each.components}
    grouped: defaultdict[str, list[_Failing]] = defaultdict(list)
    latest = {brief.workflow: brief.end for brief in briefs}
    explained: set[str] = set()  # Runs that failed with a call whose outage is reported already.
    for (workflow, kind, name), runs in sorted(calls.items(), key=lambda each: each[0][1] == "run"):
        already = (workflow, name) in homes
        if kind == "run":
            runs = runs if already else _with_successes(runs, briefs)
            runs = [(brief, tally) for brief, tally in runs if brief.id not in explained]
        if runs and (start := _onset(runs, now or latest[workflow], already=already)) is not None:
            errors = Counter(without_ids(error) for _, tally in runs[start:] for error in tally.errors)
            if key := homes.get((workflow, name)) or next((error for error, _ in errors.most_common(1)), None):
                grouped[key].append(_Failing(workflow, kind, name, runs[start:], errors))
                explained.update(brief.id for brief, tally in runs if tally.errors and kind != "run")
    called = {(workflow, name) for workflow, _, name in calls}
    silent = [
        each
        for each in known
        if each.key not in grouped
        and not all(any((place, name) in called for place in each.workflows) for name in each.components)
    ]
    return [*(_problem(key, group) for key, group in grouped.items()), *silent]


def _with_successes(
    runs: list[tuple[RunBrief, CallTally]], briefs: Sequence[RunBrief]
) -> list[tuple[RunBrief, CallTally]]:
    """A trace that does no work is a run only if it fails, so a health check that fails now and then would seem to fail
    always. A workflow that has only such runs is therefore held against the successful runs of its service.
    """
    if all(tally.errors and len(brief.tallies) == 1 for brief, tally in runs):
        service, success = runs[0][0].workflow.partition("/")[0], CallTally("run", "", 1, [], False)
        others = [each for each in briefs if each.workflow.partition("/")[0] == service and len(each.tallies) > 1]
        runs = sorted([*runs, *((each, success) for each in others)], key=lambda each: each[0].end)
    return runs


def _onset(runs: list[tuple[RunBrief, CallTally]], now: int, *, already: bool) -> int | None:
    """A run is one trial, since its calls fail together. A retry that works does not hide a first failure."""
    failures = [max(tally.first_failed, len(tally.errors) / tally.calls) for _, tally in runs]
    earlier = [failed for failed, (brief, _) in zip(failures, runs, strict=True) if brief.end < now - HOUR]
    if not (already or any(failures[len(earlier) :])):
        return None
    low, high = _USUAL_FAILURES
    usual = min(high, max(low, 1.5 * sum(earlier) / len(earlier))) if len(earlier) >= 50 else low
    per_day = len(runs) * DAY / max(now - runs[0][0].end, HOUR // 4)
    start = failing_since(failures, usual, _BAR + log(max(1.0, per_day / _USUAL_RUNS_PER_DAY)), already=already)
    if start is None or already:
        return start
    return start if sum(failures[start:]) >= 0.3 * len(failures[start:]) else None


def _problem(key: str, group: list[_Failing]) -> Problem:
    evidence, several = [], len({each.workflow for each in group}) > 1
    for each in group[:8]:
        calls, noun = sum(tally.calls for _, tally in each.runs), "run" if each.kind == "run" else "call"
        where = each.workflow if each.kind == "run" else f"{each.kind} {each.name}" + f" in {each.workflow}" * several
        evidence.append(f"{where}: {share_in_words(each.errors.total(), calls, noun)} failed")
    errors = sum((each.errors for each in group), Counter[str]())
    evidence += [f"{plural(count, 'time')}: {message}" for message, count in errors.most_common(3)]
    failed = [brief for each in group for brief, tally in each.runs if tally.errors]
    names = list(dict.fromkeys(each.workflow if each.kind == "run" else f"{each.kind} {each.name}" for each in group))
    return Problem(
        kind="outage",
        key=key,
        title=f"Outage: {listing(names, 4)} {'is' if len(names) == 1 else 'are'} failing with {key}",
        evidence=evidence,
        severity="critical",
        pages=True,
        next_step="Check what it depends on, and its last deploy. The example runs show the failing calls.",
        workflows=list(dict.fromkeys(each.workflow for each in group)),
        components=list(dict.fromkeys(each.name for each in group)),
        runs=list(dict.fromkeys(brief.id for brief in failed))[-3:],
        since=min(each.runs[0][0].end for each in group),
    )
