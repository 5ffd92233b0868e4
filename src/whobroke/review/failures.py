"""Finds where failures first show, and what the system does about each kind."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Final

from whobroke.debug.one_run.ranking import rank
from whobroke.model.path import Path, Step, path_of
from whobroke.review.anatomy import Anatomy, ReviewedTurn, share
from whobroke.review.result import Fragile, Handling
from whobroke.signals.findings.claims import error_of
from whobroke.signals.payloads import is_empty, results_in

_TIMEOUT: Final = re.compile(r"timed? ?out|deadline", re.IGNORECASE)
_INVALID: Final = re.compile(r"json|schema|validation|pars(?:e|ing)|invalid (?:output|format)|malformed", re.IGNORECASE)
_IN_HANDOFF: Final = ("lost_context", "changed_value", "injection_spread")
_BY_FALLBACK: Final = {
    "empty_retrieval": "empty result",
    "stale_answer": "timeout",
    "no_answer": "timeout",
    "invalid_output": "invalid output",
}
_CONTROLS: Final = {
    "empty result": "`disclaim_empty`, so that the answer says that it has no source",
    "timeout": "`cached_on_timeout` if the call only reads, and else a retry with a limit",
    "invalid output": "`retry_on_schema`, or a higher token limit if it was cut off",
    "error": "A retry with a limit, and then a fallback that marks its result",
}
_GUARDS: Final = {
    "loop": "`Guard(max_hops=…)` or `max_rounds`",
    "thrash": "`Guard(max_same_calls=…)`",
    "conflicting_writes": "`Guard(writes=…)`, which refuses a second writer",
    "injection_spread": "Typed hand-offs, and the blackboard, which marks a tool's text",
    "lost_context": "A typed hand-off with that field required",
    "changed_value": "A typed hand-off or the blackboard, so that code copies the value",
    "fan_out": "`run.launch(…)` under a budget",
    **dict.fromkeys(("growing_context", "over_estimate", "over_cap"), "`Guard(budget_usd=…)` or `budget_tokens`"),
}
_HANDLED: Final = ("fell back and said so", "tried again with success", "a guard stopped it")
_MOST: Final = 20


def fragility(anatomy: Anatomy) -> tuple[list[Fragile], int]:
    """Also the number of failed runs in which nothing shows where. A guess counts for no one."""
    failed, charged = [job for job in anatomy.jobs if not job.healthy], Counter[tuple[str, str | None]]()
    for job in failed:
        path = path_of(job.run)
        for cause in (each for each in rank([path], anatomy.settings, None)[:1] if not each.is_guess):
            step = path.steps[cause.step]
            in_transit = any(each.kind in _IN_HANDOFF and each.at == cause.step for each in job.run.findings or ())
            passed = in_transit and step.handoff and step.handoff.kind != "return"
            charged[step.agent, step.name if passed else None] += step.agent in anatomy.works

    def row(
        agent: str, receiver: str | None, works: list[ReviewedTurn], seconds: float, costs: list[float | None]
    ) -> Fragile:
        runs, known = len({id(work.job) for work in works}), None not in costs
        part = share(charged[agent, receiver], len(failed)) if failed else None
        return Fragile(
            agent,
            receiver,
            runs,
            part,
            seconds / runs,
            sum(filter(None, costs)) / runs if known and anatomy.sees_models else None,
        )

    rows = [
        row(name, None, own, sum(w.seconds for w in own), [w.cost for w in own]) for name, own in anatomy.works.items()
    ]
    links = defaultdict[tuple[str, str], list[ReviewedTurn]](list)
    for sender, receiver in (link for job in anatomy.jobs for link in job.links):
        links[sender.agent, receiver.agent].append(receiver)
    rows += [
        row(*link, own, sum(w.job.wait_before(w) for w in own), list(map(_cost_of_reading, own)))
        for link, own in links.items()
    ]
    return sorted(rows, key=lambda each: -(each.failures.value if each.failures else 0)), len(failed) - charged.total()


def _cost_of_reading(work: ReviewedTurn) -> float | None:
    """The part of the receiver's cost that is its first prompt, by tokens."""
    first = next((call.usage.input for call in work.models if call.usage and call.usage.input), 0)
    return work.cost * first / work.tokens / len(work.senders) if work.cost and work.tokens else work.cost


def handling(anatomy: Anatomy) -> list[Handling]:
    seen = defaultdict[tuple[str, str], list[tuple[str, str]]](list)
    for job in anatomy.jobs:
        for failure, where, then in _failures(path_of(job.run)):
            seen[failure, where].append((job.run.id, then))
    found = []
    for (failure, where), times in sorted(seen.items(), key=lambda each: -len(each[1]))[:_MOST]:
        loose = [run for run, then in times if then not in _HANDLED]
        missing = (_CONTROLS | _GUARDS)[failure] if len(loose) > len(times) / 10 else None
        runs = share(len({run for run, _ in times}), len(anatomy.jobs))
        outcomes = dict(Counter(then for _, then in times).most_common())
        found.append(Handling(failure, where, runs, outcomes, missing, (loose or [times[0][0]])[0]))
    return found


def _kind(error: str) -> str:
    return "timeout" if _TIMEOUT.search(error) else "invalid output" if _INVALID.search(error) else "error"


def _failures(path: Path) -> Iterator[tuple[str, str, str]]:
    run = path.run
    ending = "the run failed" if run.status == "error" else "the run went on"
    stopped = any(each.action == "stopped" for each in run.guards)
    marked = {(each.agent, each.tool) for each in run.guards if each.action == "degraded"}
    ignored = {each.steps[0] for each in run.findings or () if each.kind == "ignored_error"}
    for each in (each for each in run.guards if each.action == "degraded" and each.reason in _BY_FALLBACK):
        yield _BY_FALLBACK[each.reason], _place(each.tool, each.agent), _HANDLED[0]
    mended: dict[tuple[str, str], Step] = {}
    told = {step.error for step in path.steps if step.call}
    for step in reversed(path.steps):
        if not (trouble := _trouble(step)):
            mended[step.agent, step.name if step.call else ""] = step
        elif not ({(step.agent, step.name), (step.agent, None)} & marked or (not step.call and _echoes(step, told))):
            again = mended.get((step.agent, step.name if step.call else ""))
            silent = "the agent said nothing of it" if step.number in ignored else ending
            yield trouble, _place(step.name if step.call else None, step.agent), _HANDLED[1] if again else silent
    for finding in (each for each in run.findings or () if each.kind in _GUARDS):
        where = "the whole run" if finding.kind == "loop" or not finding.agents else finding.agents[0]
        yield finding.kind, where, _HANDLED[2] if stopped else ending


def _echoes(step: Step, of_calls: set[str | None]) -> bool:
    """Whether an agent's failure is only that of its call."""
    return any(error and (error in (step.error or "") or (step.error or "") in error) for error in of_calls)


def _trouble(step: Step) -> str | None:
    if step.kind == "failure" or (step.call and error_of(step)):
        return _kind(error_of(step) or "")
    if step.call and step.call.finish == "cut_off":
        return "invalid output"
    answered = step.kind == "tool" and step.content is not None
    return "empty result" if answered and (is_empty(step.content) or results_in(step.content) == 0) else None


def _place(name: str | None, agent: str | None) -> str:
    return f"{name} (in {agent})" if name and agent else name or agent or "the whole run"
