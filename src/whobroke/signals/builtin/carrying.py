"""Measures whether what an agent was given survives its hand-offs."""

import re
from typing import Any

from whobroke.contracts.deliveries import fidelity as kept_contracts
from whobroke.contracts.files import declared
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.signals.content.learner import Content
from whobroke.signals.content.texts import Texts
from whobroke.signals.declaration import About, declare, signal
from whobroke.signals.views import HandoffView, RunView, TurnView
from whobroke.text.values import lost_values

_KEPT: dict[str, Any] = {"worse": "lower", "stage": 13, "coordination": True, "fault": "broken hand-off"}

facts_kept = declare(
    "facts_kept",
    label="numbers, dates and ids passed on",
    version=2,
    wording=Content,
    min_effect=0.06,
    watched_from=0.5,  # Below that, passing facts on is not this agent's job.
    role="carried",
    reaction=0.05,
    **_KEPT,
)


@facts_kept.on("turn")
def in_the_output(turn: TurnView) -> float | None:
    return _share_kept(turn, turn.output)


@facts_kept.on("handoff")
def in_a_brief(handoff: HandoffView) -> float | None:
    return _share_kept(handoff.sender, handoff.payload) if handoff.handoff.kind == "delegate" else None


def _share_kept(turn: TurnView, passed: object) -> float | None:
    if turn.input is None or passed is None:
        return None
    lost, count = lost_values((texts := Texts.of(turn.whole))[turn.input], texts[passed])
    return 1 - len(lost) / count if count else None


def planted_facts(run: Run, settings: Settings) -> dict[str, str]:
    facts = dict(run.facts)
    for name, fact in settings.facts.items():
        if fact.pattern and (
            found := re.search(fact.pattern, (run.input if type(run.input) is str else repr(run.input))[:8000])
        ):
            facts.setdefault(name, found[found.lastindex or 0])
    return facts


@signal("fact", on="run", label="fact {} is intact", min_effect=0.03, reaction=0.05, **_KEPT)
def fact(whole: RunView) -> dict[About, list[bool]]:
    """Whether each agent that was given a planted fact passed it on, and whether it lasted its number of hand-offs."""
    run, settings, found = whole.run, whole.settings, dict[About, list[bool]]()
    for name, value in planted_facts(run, settings).items() if run.facts or settings.facts else ():
        hops = settings.facts[name].hops if name in settings.facts else None
        for turn in run.turns:
            if turn.output is not None and turn.input is not None and value in repr(turn.input):
                found.setdefault(About("agent", turn.agent, turn.agent, name), []).append(value in repr(turn.output))
        passes = [handoff for handoff in run.handoffs if handoff.kind != "return"]
        if passes and len(passes) >= (hops or 1) and (payload := passes[(hops or 0) - 1].payload) is not None:
            found[About("run", detail=name)] = [value in repr(payload)]
    return found


@signal(
    "fidelity",
    on="run",
    label="hand-offs that keep their contract",
    family="shape",
    min_effect=0.06,
    assumed=(0.95, 0.1),
    **_KEPT,
)
def fidelity(whole: RunView) -> dict[About, float]:
    contracts = declared(whole.settings.contracts)
    kept = kept_contracts(whole.run, contracts) if contracts else {}
    return {About("agent", sender, consumer): value for (sender, consumer), value in kept.items()}
