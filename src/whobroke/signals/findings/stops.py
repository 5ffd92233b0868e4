"""Finds runs that were stopped before they finished, and recordings that cannot be followed."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter
from typing import Final

from whobroke.model.findings import Finding
from whobroke.model.limits import Intervention
from whobroke.model.path import Path, Step
from whobroke.model.settings import Settings
from whobroke.model.text import plural
from whobroke.signals.findings import language
from whobroke.signals.findings.language import numbers, quote, vocabulary

_COUNTED: Final = r"(?:turn|iter|step|round|message|hop|hand.?off|recursion|request|usage|llm.?call|tool.?call|repl)"
_CAP: Final = (
    rf"max(?:imum)?[ _-]?(?:number of |consecutive )?{_COUNTED}\w*|(?<!rate.){_COUNTED}\w*[ _-]?(?:limit|cap)\b"
)
_IN_ERROR: Final = re.compile(rf"{_CAP}|{_COUNTED}\w{{0,5}}Limit|GraphRecursion", re.IGNORECASE)
_IN_WORDS: Final = re.compile(
    rf"(?:{_CAP})\W{{1,3}}(?:\w+\W{{1,3}}){{0,3}}(?:reached|exceeded|hit)\b"
    rf"|\b(?:reached|exceeded|hit|stopped (?:due to|at|by))\W(?:\w+\W){{0,2}}(?:{_CAP})",
    re.IGNORECASE,
)
_STOPPED: Final = vocabulary("reached exceeded hit stopped")
_NOTICE: Final = 300
"""A longer text is an answer that speaks of limits, and no framework's notice."""
_BROKEN: Final = ("a span's parent is missing", "the root span is missing", "spans are each other's parents")


def by_guard(kind: str, path: Path, what: Intervention, text: str) -> Finding:
    """At the last step before it."""
    step = max(0, bisect_right(path.steps, what.time, key=attrgetter("time")) - 1) if path.steps else None
    return Finding(kind, (what.agent,) if what.agent else (), () if step is None else (step,), step, text.strip())


def over_cap(path: Path, _: Settings) -> Iterable[Finding]:
    if not path.run.guards:
        return ()
    return [
        by_guard("over_cap", path, each, each.message or "A launch took the run past its budget.")
        for each in path.run.guards
        if each.action == "over_cap"
    ]


def at_cap(path: Path, _: Settings) -> Iterable[Finding]:
    if path.run.guards and (stop := next((each for each in path.run.guards if each.action == "stopped"), None)):
        return [by_guard("stopped_at_cap", path, stop, f"A guard stopped it, for {stop.reason}. {stop.message}")]
    found, cut_off = dict[str, tuple[Step, str]](), dict[int, Step]()
    spoken_of = not _STOPPED.isdisjoint(language.said(path))
    for step in path.steps:
        if step.kind == "model":
            if step.call and step.call.finish == "cut_off":
                cut_off[step.turn] = step
            elif cut_off and not step.error:
                cut_off.pop(step.turn, None)
        elif step.kind == "failure" and _IN_ERROR.search(step.error or ""):
            found.setdefault(step.error or "", (step, f"was stopped: {quote(step.error or '')}"))
        elif spoken_of and step.kind == "message":
            prose = language.text(step)
            if len(prose) <= _NOTICE and _IN_WORDS.search(prose):
                found.setdefault(prose, (step, f"ended with {quote(prose)}"))
    run = path.run
    if run.error and not found and path.steps and _IN_ERROR.search(run.error):
        found[run.error] = path.steps[-1], f"was at work when the run was stopped: {quote(run.error)}"
    if not (found or cut_off):
        return ()
    stops = [*found.values(), *((step, "was cut off at its token limit") for step in cut_off.values())]
    return [
        Finding("stopped_at_cap", (s.agent,) * bool(s.agent), (s.number,), s.number, f"{s.agent or 'The run'} {how}.")
        for s, how in stops
    ]


def unusable(path: Path, _: Settings) -> Iterable[Finding]:
    """A missing span does no harm while each call can still be given to its agent."""
    run = path.run
    if not run.gaps or not (gaps := [gap for gap in run.gaps if gap in _BROKEN]):
        return ()
    orphans = [step for step in path.steps if step.call and not step.agent]
    if not orphans and _BROKEN[2] not in gaps:
        return ()
    lost = f", so {plural(len(orphans), 'call')} of {len(run.calls):,} cannot be given to any agent" * bool(orphans)
    return [Finding("unusable_trace", (), numbers(orphans), None, f"{' and '.join(gaps).capitalize()}{lost}.")]
