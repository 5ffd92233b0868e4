"""Writes the decision record: what was tried, what came of it, and the cases with which to run it again.

Users keep these files, so a new field needs a default, and any other change a new `VERSION`.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import Struct

from whobroke.evals.results import Results, Trial
from whobroke.evals.summary import judge_caveats
from whobroke.model.errors import InputError
from whobroke.model.text import plural
from whobroke.model.verdict import Estimate
from whobroke.replay.contrasts import ArmTrials, Contrast, HandedItem, Sum, contrast, flipped_items, gain, sum_of
from whobroke.replay.experiment import BOTH, Experiment
from whobroke.replay.recordings import Drawn, Recording
from whobroke.replay.trials import case_id

VERSION: Final = 1
MAX_BYTES: Final = 2**30
_FEWEST_CASES: Final = 6
"""With fewer, even an arm that mends them all may have done so by chance."""


class Arm(Struct):
    name: str
    whole: Contrast
    receivers: dict[str, Contrast]
    new_items: list[HandedItem]
    unscored: int
    healthy: Contrast | None = None
    """How it does on the healthy runs, if an incident's were replayed too."""


class Findings(Struct, kw_only=True):
    answer: str | None
    """The one change to make, if the cases single it out."""
    decision: str
    arms: list[Arm]
    gains: dict[str, Sum]
    """For the whole system, under "", and for each receiver."""
    warnings: list[str]
    stopped: str | None


class ReplayRecord(Struct, kw_only=True):
    whobroke_replay: int = VERSION
    name: str
    experiment: str
    code: str
    """A digest of the user's code."""
    at: str
    incident: str | None
    trials: int
    drawn: Drawn
    findings: Findings
    cases: list[Recording]


def read_record(path: Path) -> ReplayRecord:
    remedy = "Give a decision record that `whobroke replay` wrote, or the Python file of an experiment."
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(path, f"is larger than {MAX_BYTES >> 20} MiB", remedy)
        data: Any = json.loads(path.read_bytes())
        if isinstance(data, dict) and isinstance(version := data.get("whobroke_replay"), int) and version > VERSION:
            cause = f"has format version {version}, and this whobroke reads up to {VERSION}"
            raise InputError(path, cause, "Upgrade whobroke. The file was left as it is.")
        return msgspec.convert(data, ReplayRecord)
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"is not a decision record ({error!s:.200})", remedy) from None


def findings_of(experiment: Experiment, recordings: Sequence[Recording], results: Results) -> Findings:
    names, checked = list(experiment.arms), list(experiment.suite.components)

    def trials_of(arm: str, healthy: bool) -> list[tuple[str, Trial]]:
        return [
            (each.id, trial)
            for each in recordings
            for number in range(results.header.trials)
            if each.healthy == healthy and (trial := results.trials.get(("", case_id(arm, each.id), number)))
        ]

    trials = {arm: trials_of(arm, False) for arm in names}
    well = {arm: ArmTrials(trials_of(arm, True), None, experiment.checks_whole) for arm in names}
    views = {
        receiver: {arm: ArmTrials(trials[arm], receiver or None, experiment.checks_whole) for arm in names}
        for receiver in ("", *checked)
    }
    fed = checked or list(dict.fromkeys(s.agent for _, trial in trials[names[0]] for s in trial.steps if s.items))
    arms = []
    for arm in names:
        own = {receiver: contrast(each[arm], each[names[0]]) for receiver, each in views.items()}
        sides = {receiver: views.get(receiver, views[""]) for receiver in fed if arm != names[0]}
        items = [item for name, side in sides.items() for item in flipped_items(name, side[arm], side[names[0]])]
        unscored = sum(passed is None for _, passed in views[""][arm].outcomes)
        healthy = contrast(well[arm], well[names[0]]) if well[arm].rates else None
        arms.append(Arm(arm, own.pop(""), own, items, unscored, healthy))
    gains = {}
    if BOTH in names:
        one, other = names[names.index(BOTH) - 2 : names.index(BOTH)]
        for receiver, each in views.items():
            if found := sum_of((one, other), each[names[0]], each[one], each[other], each[BOTH]):
                gains[receiver] = found
    answer, decision = _decide(arms, views[""])
    ending = results.ending
    warnings = [*(ending.warnings if ending else ()), *judge_caveats(results), *_warnings(views)]
    stopped = ending.stopped if ending else None
    return Findings(answer=answer, decision=decision, arms=arms, gains=gains, warnings=warnings, stopped=stopped)


def points(estimate: Estimate) -> str:
    low, high = estimate.interval or (-1, 1)
    return f"{estimate.value * 100:+.0f} points (likely {max(low, -1) * 100:+.0f} to {min(high, 1) * 100:+.0f})"


def _surely_up(estimate: Estimate | None) -> bool:
    return bool(estimate and estimate.interval and estimate.interval[0] > 0)


def _decide(arms: Sequence[Arm], views: Mapping[str, ArmTrials]) -> tuple[str | None, str]:
    """One change at a time, so two together are the answer only if neither helps alone."""

    def price(arm: Arm, base: Arm) -> str:
        own, theirs = arm.whole.cost_usd, base.whole.cost_usd
        return f", at {own.value / theirs.value:.1f} times the cost" if own and theirs and theirs.value else ""

    helping = sorted(
        (a for a in arms if _surely_up(a.whole.gain)), key=lambda a: -(a.whole.gain.value if a.whole.gain else 0)
    )
    first = arms[0].whole.recovery.value or 0
    if not helping and (lacking := [arm.name for arm in arms if len(views[arm.name].rates) < _FEWEST_CASES]):
        count = plural(len(views[lacking[0]].rates), "case")
        return None, f"This replay shows nothing, because {count} could be scored in “{lacking[0]}”, which is too few."
    if not helping and first >= 0.9:
        return None, f"This replay shows nothing, because “{arms[0].name}” already passes {first:.0%} of the cases."
    if not helping:
        return None, f"No version is shown to do better than “{arms[0].name}”."
    best, *rest = [arm for arm in helping if arm.name != BOTH] or helping
    assert best.whole.gain
    text = f"“{best.name}” gains {points(best.whole.gain)} over “{arms[0].name}”{price(best, arms[0])}."
    if best.healthy and (harm := best.healthy.gain) and harm.interval and harm.interval[1] < 0:
        return None, f"{text} But it breaks runs that were healthy. Their pass rate changes by {points(harm)}."
    for rival in rest:
        lead = gain(views[best.name], views[rival.name])
        assert rival.whole.gain
        text += f" “{rival.name}” gains {points(rival.whole.gain)}{price(rival, arms[0])}."
        if not _surely_up(lead):
            return None, f"{text} These cases do not tell the two apart."
    both = next((arm for arm in arms if arm.name == BOTH and arm is not best), None)
    if both and (extra := gain(views[BOTH], views[best.name])):
        text += f" Making both changes adds {points(extra)} to “{best.name}”{price(both, best)}."
    return best.name, text


def _warnings(views: Mapping[str, Mapping[str, ArmTrials]]) -> list[str]:
    found = []
    for arm, view in views[""].items():
        pairs = list(zip(view.trials, view.outcomes, strict=True))
        reasons = Counter(trial.reason for (_, trial), (_, passed) in pairs if passed is None)
        errors = Counter(trial.error for (_, trial), _ in pairs if trial.error)
        for counts, what in ((reasons, "were not scored, and are left out"), (errors, "raised, and count as failed")):
            if counts:
                example = counts.most_common(1)[0][0]
                found.append(f"In “{arm}”, {counts.total():,} of {len(pairs):,} trials {what}. One says: {example}")
    unseen = (name for name, each in views.items() if name and not any(view.rates for view in each.values()))
    return found + [f"No trial has a verdict for {name}. Is that its name in the traces?" for name in unseen]
