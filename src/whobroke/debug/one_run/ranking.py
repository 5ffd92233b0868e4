"""Ranks the causes of one run's failure by the evidence for each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import exp
from typing import Final, NamedTuple

from msgspec import Struct

from whobroke.debug.one_run.content import Misfit
from whobroke.debug.one_run.habits import Departure
from whobroke.debug.one_run.signs import WEIGHTS, Signs, read_signs
from whobroke.model.names import is_unavailable
from whobroke.model.path import Path, Step
from whobroke.model.run import Score
from whobroke.model.settings import Settings
from whobroke.signals.findings.claims import error_of
from whobroke.signals.findings.language import quote
from whobroke.signals.score_names import better_low

MOST_SURE: Final = 0.9
MOST_FOR_A_GUESS: Final = 0.6
_UNSEEN: Final = 0.2
"""The odds that the cause is nothing that the steps show. All guesses together have odds of 1."""
_ODDS: Final = {
    **dict.fromkeys(("injection_spread", "changed_value"), 12.0),
    **dict.fromkeys(("lost_context", "ignored_error", "unbacked_claim", "conflicting_writes", "loop"), 6.0),
    **dict.fromkeys(("stopped_at_cap", "thrash"), 2.0),
    **dict.fromkeys(("fan_out", "growing_context", "over_estimate", "over_cap"), 1.0),
}
_OWN_FINDING, _FAILURE, _BAD_SCORE, _DEPARTURE, _MISFIT = 4.0, 6.0, 3.0, 4.0, 8.0
_EARLIER_TURN: Final = 0.4


class StepCause(Struct):
    step: int
    run: str | None
    """The id of an earlier turn of the conversation, if the step is in one."""
    confidence: float
    reasons: list[str]


class RunCause(Struct):
    component: str
    kind: str
    """agent, tool, model or person."""
    confidence: float
    """In the component. `step`, `run` and `reasons` are those of the first of its `steps`."""
    is_guess: bool
    step: int
    run: str | None
    reasons: list[str]
    steps: list[StepCause]


class _Evidence(NamedTuple):
    step: Step
    odds: float
    reason: str
    of_callee: bool = False
    """It speaks against the tool or model, and not against its caller."""


@dataclass
class _Suspicion:
    run: str | None
    number: int
    odds: float = 0.0
    firm: float = 0.0
    reasons: list[str] = field(default_factory=list)


def rank(
    paths: Sequence[Path],
    settings: Settings,
    departure: Departure | None,
    weights: Mapping[str, float] = WEIGHTS,
    misfits: Sequence[Misfit] = (),
) -> list[RunCause]:
    """The last path is the run in question, and the others are earlier turns. Each run must have its findings."""
    turn_of = {step: path.run.id for path in paths[:-1] for step in path.steps}
    suspects: dict[tuple[str, str], dict[tuple[str | None, int], _Suspicion]] = {}

    def suspicion(step: Step, of_callee: bool = False) -> _Suspicion:
        blamed = (step.name, step.kind) if of_callee else (step.agent, "person" if step.kind == "request" else "agent")
        blamed = blamed if blamed[0] else (paths[-1].run.workflow, "agent")
        key = turn_of.get(step), step.number
        return suspects.setdefault(blamed, {}).setdefault(key, _Suspicion(*key))

    found = [each for path in paths[:-1] for each in _evidence(path, settings, None, ())]
    found += _evidence(paths[-1], settings, departure, misfits)
    order: dict[Step, int] = {}
    for step, odds, reason, of_callee in found:  # What comes later may only follow from what came first.
        odds *= _EARLIER_TURN if step in turn_of else 1 / (1 + order.setdefault(step, len(order))) ** 1.5
        own = suspicion(step, of_callee)
        own.odds, own.firm = own.odds + odds, own.firm + odds
        own.reasons.append(reason)
    for signs, share in _guesses(read_signs([step for path in paths for step in path.steps], settings), weights):
        own = suspicion(signs.step)
        own.odds += share * (_EARLIER_TURN if signs.step in turn_of else 1)
        strongest = sorted(signs.reasons, key=lambda sign: -weights[sign] * min(1, signs.values[sign]))
        own.reasons += [] if own.firm else [signs.reasons[sign] for sign in strongest[:3]]
    total = _UNSEEN + sum(each.odds for steps in suspects.values() for each in steps.values())
    ranked = sorted(suspects.items(), key=lambda pair: -sum(each.odds for each in pair[1].values()))
    return [_cause(*blamed, list(steps.values()), total) for blamed, steps in ranked[:8]]


def _guesses(signs: Sequence[Signs], weights: Mapping[str, float]) -> list[tuple[Signs, float]]:
    odds = [exp(sum(weights[name] * value for name, value in each.values.items())) for each in signs]
    total = sum(odds)
    return [(each, own / total) for each, own in zip(signs, odds, strict=True)]


def _cause(name: str, kind: str, suspicions: list[_Suspicion], total: float) -> RunCause:
    odds, firm = sum(each.odds for each in suspicions), sum(each.firm for each in suspicions)
    is_guess = firm < 1
    confidence = min(MOST_FOR_A_GUESS if is_guess else MOST_SURE, odds / total)
    steps = [
        StepCause(
            each.number,
            each.run,
            round(confidence * each.odds / odds, 2),
            list(dict.fromkeys(each.reasons))[:5] or ["Nothing marks it but its place in the run."],
        )
        for each in sorted(suspicions, key=lambda each: -each.odds)[:3]
    ]
    best = steps[0]
    return RunCause(name, kind, round(confidence, 2), is_guess, best.step, best.run, best.reasons, steps)


def _evidence(
    path: Path, settings: Settings, departure: Departure | None, misfits: Sequence[Misfit]
) -> list[_Evidence]:
    """In the order of the steps."""
    by_number = {(step.number, step.agent): step for step in reversed(path.steps)}
    found = [*_failures(path), *_bad_scores(path, settings)]
    for finding in path.run.findings or ():
        odds, reason = _ODDS.get(finding.kind, _OWN_FINDING), f"{finding.kind}: {finding.text}"
        charged = finding.agents if finding.kind == "loop" else finding.agents[:1] or ("",)
        for agent in charged if finding.at is not None else ():
            numbers = (number for number in (finding.at, *finding.steps) if (number, agent) in by_number)
            if (number := next(numbers, None)) is not None:
                found.append(_Evidence(by_number[number, agent], odds / len(charged) ** 0.5, reason))
    if departure and departure.healthy.interval:
        step, sure = path.steps[departure.step], 1 / (1 + 5 * departure.healthy.interval[1])
        reason = f"It is the first departure from healthy runs: {departure.text}."
        found.append(_Evidence(step, _DEPARTURE * sure, reason, departure.component != step.agent))
    for each in misfits:
        step, usual = path.steps[each.step], each.others.interval[1] if each.others.interval else 1
        reason = f"{each.text} That is so in {each.others.value:.0%} of {each.others.n:,} other runs."
        found.append(_Evidence(step, _MISFIT / (1 + 15 * usual), reason, each.component != step.agent))
    return sorted(found, key=lambda each: each.step.number)


def _failures(path: Path) -> Iterator[_Evidence]:
    """Those that nothing made good: a call that never succeeded later, and an agent that never answered later."""
    later: set[tuple[bool, str]] = set()
    found: dict[str, _Evidence] = {}
    for step in reversed(path.steps):
        is_call, error = step.kind in ("tool", "model"), error_of(step) if step.kind != "message" else None
        key = is_call, step.name if is_call else step.agent
        if not error:
            later.add(key)
        elif key not in later and is_call and is_unavailable(error):
            odds = _FAILURE if path.run.status == "error" or found else _FAILURE / 3
            found[error[-60:]] = _Evidence(
                step, odds, f"{step.name} failed, and never succeeded after: {quote(error)}", True
            )
        elif key not in later and (not is_call or path.run.status == "error"):
            what = f"Its call to {step.name}" if is_call else "It"
            found[error[-60:]] = _Evidence(step, _FAILURE, f"{what} failed: {quote(error)}")
    yield from found.values()


def _bad_scores(path: Path, settings: Settings) -> Iterator[_Evidence]:
    last = {
        step.agent: step for step in reversed(path.messages) if not (step.handoff and step.handoff.kind == "delegate")
    }
    for score in (each for each in path.run.scores if each.agent in last and is_bad(each, settings)):
        yield _Evidence(last[score.agent or ""], _BAD_SCORE, f"Its score `{score.name}` is {score.value:g}.")


def is_bad(score: Score, settings: Settings) -> bool:
    """Only a scale from 0 to 1 is plain from one run."""
    if score.value is None or not 0 <= score.value <= 1:
        return False
    return score.value > 0.5 if better_low(score.name, settings) else score.value < 0.5
