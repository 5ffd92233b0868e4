"""Reviews a workflow from its sample, and compares two designs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import hypot
from statistics import fmean
from typing import Final, Literal

from whobroke.model.settings import Settings
from whobroke.model.text import listing, plural
from whobroke.model.verdict import Edge, Estimate
from whobroke.review import failures, repetition, rules
from whobroke.review.anatomy import ENOUGH, Anatomy, ReviewedRun, share
from whobroke.review.assumptions import footing, sees_payloads
from whobroke.review.design import Planner, as_recorded, figures
from whobroke.review.redundancy import redundant
from whobroke.review.result import AgentFacts, Design, DesignComparison, DesignDifference, WorkflowReview
from whobroke.review.sample import WorkflowSample

FIGURES: Final = {
    "seconds": ("Latency", "seconds"),
    "handoffs": ("Hand-offs", "count"),
    "tokens": ("Tokens", "tokens"),
    "cost_usd": ("Cost", "usd"),
    "reliability": ("Reliability", "share"),
}


def review(sample: WorkflowSample, settings: Settings) -> WorkflowReview:
    jobs = [ReviewedRun(each.run, each.served, settings) for each in sample.kept]
    anatomy = Anatomy(jobs, settings)
    spare, in_a_row = redundant(anatomy), list(repetition.sequential(anatomy))
    repeats = list(repetition.repeats(sample, anatomy))
    design = Planner(anatomy, spare, in_a_row, repeats).design()
    deciding = {name for name, own in anatomy.choices.items() if own} - {each.agent for each in spare}
    links = Counter((one.agent, other.agent) for job in jobs for one, other in job.links)
    paths = Counter(tuple(dict.fromkeys(work.agent for work in job.critical)) for job in jobs)
    fragility, unplaced = failures.fragility(anatomy)
    verdict, summary = _verdict(anatomy, design)
    return WorkflowReview(
        name=sample.name,
        verdict=verdict,
        summary=summary,
        runs=sample.total,
        runs_read=len(jobs),
        now=figures(list(map(as_recorded, jobs))),
        decisions_per_run=fmean(sum(w.agent in deciding for w in job.works) for job in jobs)
        if len(jobs) >= ENOUGH
        else None,
        waiting_seconds=fmean(sum(map(job.wait_before, job.critical)) for job in jobs),
        critical_path=list(paths.most_common(1)[0][0]),
        agents=list(_agents(anatomy)),
        edges=[Edge(*link, count / len(jobs)) for link, count in links.items()],
        failed_runs=sum(not job.healthy for job in jobs),
        fragility=fragility,
        unplaced_failures=unplaced,
        waste=[
            *(each.waste for each in spare),
            *(each.waste for each in in_a_row),
            *repetition.resent_context(anatomy),
            *repeats,
        ],
        handling=failures.handling(anatomy),
        design=design,
        rules=rules.suggested(anatomy),
        footing=footing(anatomy),
    )


def _verdict(anatomy: Anatomy, design: Design) -> tuple[Literal["overbuilt", "lean", "unknown"], str]:
    count, agents = len(anatomy.jobs), plural(len(anatomy.works), "agent")
    if gone := [step.agents[0] for step in design.steps if step.action in ("drop", "merge")]:
        return "overbuilt", f"{len(design.roles)} of its {agents} could do the job, without {listing(gone, 8)}."
    if not anatomy.works:
        return "unknown", "The traces name no agent. `whobroke doctor` says how to add the names."
    if len(anatomy.works) == 1:
        return "lean", "It has one agent, so there is none to merge or drop."
    if count < ENOUGH:
        return "unknown", f"Only {plural(count, 'run')}. To tell whether one of its {agents} is spare takes {ENOUGH}."
    if not sees_payloads(anatomy):
        return "unknown", f"What its {agents} say is not recorded, so a spare one cannot be told from the others."
    return (
        "lean",
        f"None of its {agents} is seen to repeat another, or to only pass work on. Leave the design as it is.",
    )


def _agents(anatomy: Anatomy) -> Iterator[AgentFacts]:
    count, critical = len(anatomy.jobs), {work for job in anatomy.jobs for work in job.critical}

    def per_run(values: Sequence[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return fmean(known) * len(values) / count if known and anatomy.sees_models else None

    for name, works in anatomy.works.items():
        yield AgentFacts(
            name,
            share(len(anatomy.firsts[name]), count),
            sum(work.seconds for work in works) / count,
            sum(work.seconds for work in works if work in critical) / count,
            per_run([work.tokens for work in works]),
            per_run([work.cost for work in works]),
            anatomy.tools_of(name),
            anatomy.uses_model(name),
            listing(list(anatomy.choices[name]), 3) or None if anatomy.is_known(name) else None,
        )


def compare(before: Sequence[WorkflowReview], after: Sequence[WorkflowReview]) -> list[DesignComparison]:
    """Workflows of one name. If no name is shared, the busiest of each side, since a new design may be renamed."""
    pairs = [(old, new) for new in after for old in before if old.name == new.name] or zip(
        before[:1], after[:1], strict=False
    )
    return [_compared(*pair) for pair in pairs]


def _compared(old: WorkflowReview, new: WorkflowReview) -> DesignComparison:
    had, has = ([each.agent for each in side.agents] for side in (old, new))
    rows = []
    for name, (what, unit) in FIGURES.items():
        one, other = getattr(old.now, name), getattr(new.now, name)
        moved = _difference(one, other) if one and other else None
        low, high = (moved and moved.interval) or (-1, 1)
        better = low > 0 if name == "reliability" else high < 0
        verdict: Literal["better", "worse", "unclear", "unknown"]
        verdict = "unknown" if not moved else "unclear" if low <= 0 <= high else "better" if better else "worse"
        rows.append(DesignDifference(what, unit, one, getattr(old.design.projected, name, None), other, moved, verdict))
    return DesignComparison(
        old.name, new.name, [a for a in had if a not in has], [a for a in has if a not in had], rows
    )


def _difference(one: Estimate, other: Estimate) -> Estimate:
    """Of two independent batches, from their own intervals, after Zou and Donner. A handful of runs gives none."""
    moved, n = other.value - one.value, min(one.n, other.n)
    if not (one.interval and other.interval) or n < 10:
        return Estimate(moved, n, None)
    down = hypot(other.value - other.interval[0], one.interval[1] - one.value)
    up = hypot(other.interval[1] - other.value, one.value - one.interval[0])
    return Estimate(moved, n, (moved - down, moved + up))
