"""The built-in rule: a tool or model that fails about half its calls. It needs no baseline."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import log
from typing import Final, NamedTuple

from whobroke.measure.record import CallTally, Pulse
from whobroke.model.case import Sighting
from whobroke.model.clock import DAY, HOUR
from whobroke.model.names import without_ids
from whobroke.model.text import listing, plural
from whobroke.stats.intervals import share_in_words
from whobroke.stats.outage import failing_since

_BAR: Final = 11.0
_USUAL_RUNS_PER_DAY: Final = 2000
_USUAL_FAILURES: Final = (0.05, 0.25)
"""The share that is put up with: half as much again as before the last hour, within these bounds."""


class _Failing(NamedTuple):
    kind: str
    name: str
    runs: list[tuple[Pulse, CallTally]]
    errors: Counter[str]


def outages(pulses: Sequence[Pulse], known: Sequence[Sighting], now: int) -> list[Sighting]:
    """Components whose commonest error is the same share one outage. `known` are those that are open."""
    calls: defaultdict[tuple[str, str], list[tuple[Pulse, CallTally]]] = defaultdict(list)
    for pulse in pulses:
        for tally in pulse.tallies:
            calls[tally.kind, tally.name].append((pulse, tally))
    homes = {name: sighting.key for sighting in known for name in sighting.components}
    grouped: defaultdict[str, list[_Failing]] = defaultdict(list)
    for (kind, name), runs in calls.items():
        if (start := _onset(runs, now, already=name in homes)) is not None:
            errors = Counter(without_ids(error) for _, tally in runs[start:] for error in tally.errors)
            key = homes.get(name) or errors.most_common(1)[0][0]
            grouped[key].append(_Failing(kind, name, runs[start:], errors))
    called = {name for _, name in calls}
    silent = [each for each in known if each.key not in grouped and not called.issuperset(each.components)]
    return [*(_sighting(key, group) for key, group in grouped.items()), *silent]


def _onset(runs: list[tuple[Pulse, CallTally]], now: int, *, already: bool) -> int | None:
    """A run is one trial, since its calls fail together. A retry that works does not hide a first failure."""
    failures = [max(tally.first_failed, len(tally.errors) / tally.calls) for _, tally in runs]
    earlier = [failed for failed, (pulse, _) in zip(failures, runs, strict=True) if pulse.end < now - HOUR]
    if not (already or any(failures[len(earlier) :])):
        return None
    low, high = _USUAL_FAILURES
    usual = min(high, max(low, 1.5 * sum(earlier) / len(earlier))) if len(earlier) >= 50 else low
    per_day = len(runs) * DAY / max(now - runs[0][0].end, HOUR // 4)
    start = failing_since(failures, usual, _BAR + log(max(1.0, per_day / _USUAL_RUNS_PER_DAY)), already=already)
    if start is None or already:
        return start
    return start if sum(failures[start:]) >= 0.3 * len(failures[start:]) else None


def _sighting(key: str, group: list[_Failing]) -> Sighting:
    evidence = []
    for each in group[:8]:
        calls = sum(tally.calls for _, tally in each.runs)
        evidence.append(f"{each.kind} {each.name}: {share_in_words(each.errors.total(), calls, 'call')} failed")
    errors = sum((each.errors for each in group), Counter[str]())
    evidence += [f"{plural(count, 'time')}: {message}" for message, count in errors.most_common(3)]
    failed = [pulse for each in group for pulse, tally in each.runs if tally.errors]
    names = listing([f"{each.kind} {each.name}" for each in group], 4)
    return Sighting(
        kind="outage",
        key=key,
        title=f"Outage: {names} {'is' if len(group) == 1 else 'are'} failing with {key}",
        evidence=evidence,
        severity="critical",
        pages=True,
        next_step="Check what it depends on, and its last deploy. The example runs show the failing calls.",
        workflows=list(dict.fromkeys(pulse.workflow for pulse in failed)),
        components=[each.name for each in group],
        runs=list(dict.fromkeys(pulse.id for pulse in failed))[-3:],
        since=min(each.runs[0][0].end for each in group),
    )
