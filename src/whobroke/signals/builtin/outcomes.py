"""Measures a run's scores and findings, and whether its user asked again."""

from collections import defaultdict
from typing import Final

from whobroke.model.findings import CATALOGUE
from whobroke.model.own_signals import SUITE_PREFIX
from whobroke.model.run import Score
from whobroke.model.settings import Settings
from whobroke.signals.declaration import About, signal
from whobroke.signals.findings import findings_of
from whobroke.signals.views import FollowUp, RunView
from whobroke.text.words import words

_OF_THE_WHOLE: Final = ("loop", "stopped_at_cap", "growing_context", "over_estimate", "over_cap")
"""Findings in which an agent may only have taken part. Who caused them is left to the diagnosis."""


@signal(
    "score",
    on="run",
    label="score `{}`",
    worse="lower",  # Unless its name or the settings say otherwise.
    unit="score",
    weight=16,
    stage=17,
    reaction=0.4,
    shared=True,
    marks_failure=True,
)
def score(whole: RunView) -> dict[About, list[float]]:
    """An agent's first score goes with its first turn. Several scores of the whole run are votes, and are averaged."""
    given: defaultdict[About, list[float]] = defaultdict(list)
    for each in whole.run.scores:
        if each.value is not None and not _is_a_signal(each, whole.settings):
            agent = each.agent or ""
            given[About("agent" if agent else "run", agent, agent, each.name)].append(each.value)
    return {about: values if about.name else [sum(values) / len(values)] for about, values in given.items()}


def _is_a_signal(given: Score, settings: Settings) -> bool:
    """The judge's answer to a question is a signal of its own, and a person's answer to it only checks the judge."""
    own = settings.signals.get(given.name)
    return bool(own and (own.question or own.ready)) or bool(given.judge and not given.name.startswith(SUITE_PREFIX))


@signal(
    "asked_again",
    on="follow_up",
    label="users who ask the same again",
    worse="higher",
    min_effect=0.03,
    stage=18,
    needs="follow-ups",
)
def asked_again(turns: FollowUp) -> bool | None:
    """Every sentence of the request must be repeated, so a fixed one in its envelope makes nothing alike."""
    sides = [[found for text in side if len(found := set(words(text))) >= 3] for side in turns]
    pairs = list(zip(reversed(sides[0]), reversed(sides[1]), strict=False))
    return all(len(one & other) >= 0.75 * len(one | other) for one, other in pairs) if pairs else None


@signal(
    "finding",
    on="run",
    label="runs with a finding",
    describe=lambda kind: f"runs with {CATALOGUE[kind].words if kind in CATALOGUE else f'the finding `{kind}`'}",
    worse="higher",
    min_effect=0.03,
    stage=16,
    role="finding",
    coordination=True,
    within="presence",
    assumed=(0.01, 0.05),
    variants={
        **{kind: {"family": "count", "stage": 4} for kind in ("thrash", "fan_out")},
        **{kind: {"family": "volume", "stage": 20} for kind in ("growing_context", "over_estimate", "over_cap")},
        **{kind: {"fault": "broken hand-off"} for kind in ("lost_context", "changed_value")},
        "loop": {"family": "count", "stage": 20},
        "stopped_at_cap": {"family": "failure", "stage": 20},
        "unusable_trace": {"family": "shape", "worse": None},
    },
)
def finding(whole: RunView) -> dict[About, float]:
    run, found = whole.run, dict[About, float]()
    for each in findings_of(run, whole.settings):
        if each.kind == "stopped_at_cap" and any(
            c.finish == "cut_off" and run.agent_of(c) in each.agents for c in run.calls
        ):
            continue  # That has a signal already, and would count twice as evidence.
        found[About("run", detail=each.kind)] = 1
        for agent in () if each.kind in _OF_THE_WHOLE else each.agents[:1]:
            found[About("agent", agent, agent, each.kind)] = 1
    return found
