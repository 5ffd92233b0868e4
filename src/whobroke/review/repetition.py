"""Finds work that could be done at the same time, or that could be cached."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import Final, NamedTuple

from whobroke.model.path import Step
from whobroke.model.run import Call
from whobroke.model.text import same_data
from whobroke.review.anatomy import ENOUGH, Anatomy, ReviewedRun, ReviewedTurn, share, words_of
from whobroke.review.redundancy import overlap
from whobroke.review.result import Waste
from whobroke.review.sample import Cache, WorkflowSample
from whobroke.signals.findings.writes import effect
from whobroke.stats.intervals import percent, share_in_words

_NEARLY_ALWAYS: Final = 0.9
_WORTH_SHARE: Final = 0.02
"""Of a run's time."""
_WORTH_HITS: Final = 0.05
_WORTH_RESENT: Final = 0.25
_CACHEABLE: Final = 1024
"""Providers cache no shorter prompt."""
_FEW_TIMES: Final = 10


class Sequential(NamedTuple):
    waste: Waste
    saves: dict[ReviewedRun, float]
    are_agents: bool


def sequential(anatomy: Anatomy) -> Iterator[Sequential]:
    """The later must nearly never use what the earlier gave. Where that was not recorded, nothing is said."""
    seen = defaultdict[tuple[str, str, str], list[tuple[ReviewedTurn, float, bool]]](list)
    for job in anatomy.jobs:
        for work in job.works:
            for one, two in pairwise(work.calls):
                if one.kind == two.kind == "tool" and one.end <= two.start and not (one.error or two.retry):
                    free = _independent_calls(work, one, two, anatomy)
                    seen[work.agent, one.name, two.name].append(
                        (work, min(one.end - one.start, two.end - two.start) / 1e9, free)
                    )
            for later in work.receivers if len(work.receivers) == 1 else ():
                if later.turn.parent < 0 and len(later.senders) == 1 and not work.turn.error:
                    free = _independent_turns(work, later, anatomy)
                    seen["", work.agent, later.agent].append((later, min(work.seconds, later.seconds), free))
    usual = fmean(job.seconds for job in anatomy.jobs)
    for (agent, first, second), times in seen.items():
        free_times = [(work, seconds) for work, seconds, free in times if free]
        if len(times) < (_FEW_TIMES if agent else ENOUGH) or len(free_times) < _NEARLY_ALWAYS * len(times):
            continue
        if (gain := fmean(seconds for _, seconds in free_times)) < _WORTH_SHARE * usual or (
            not agent and anatomy.routes(first)
        ):
            continue
        saves = defaultdict[ReviewedRun, float](float)
        for work, seconds in free_times:
            saves[work.job] += seconds * (work in work.job.critical)
        text = f"{agent} calls {second} after {first}" if agent else f"{second} waits for {first}"
        text += f", and uses nothing of its result in {share_in_words(len(free_times), len(times), 'case')}."
        waste = Waste(
            "sequential",
            [agent] if agent else [second, first],
            text,
            f"Run them side by side, which saves about {gain:.2f} s each time.",
            share(len(free_times), len(times)),
            [work.job.run.id for work, _ in free_times[:3]],
        )
        yield Sequential(waste, saves, not agent)


def _acts(work: ReviewedTurn, call: Call, anatomy: Anatomy) -> bool:
    return bool(effect(Step("tool", work.agent, work.index, call.start, call.name, call=call), anatomy.settings))


def _independent_calls(work: ReviewedTurn, one: Call, two: Call, anatomy: Anatomy) -> bool:
    if one.result is None or two.arguments is None or _acts(work, one, anatomy) or _acts(work, two, anatomy):
        return False
    at_hand = {*words_of(work.turn.input), *words_of(one.arguments)}
    return at_hand.issuperset(set(words_of(two.arguments)) & set(words_of(one.result)))


def _independent_turns(one: ReviewedTurn, two: ReviewedTurn, anatomy: Anatomy) -> bool:
    """The later got just what the earlier got, or is known to read none of the fields that the earlier wrote."""
    if None in (one.turn.input, one.turn.output, two.turn.input):
        return False
    if any(_acts(work, call, anatomy) for work in (one, two) for call in work.tools):
        return False
    if two.turn.reads and type(one.adds) is dict:
        return {path.partition(".")[0].removesuffix("[]") for path in two.turn.reads}.isdisjoint([*one.adds, "*"])
    unchanged = same_data(one.turn.input) == same_data(two.turn.input)
    return unchanged and bool(words_of(one.adds)) and overlap(words_of(one.adds), words_of(two.turn.input)) < 0.5


def resent_context(anatomy: Anatomy) -> Iterator[Waste]:
    """A prompt that grows holds the one before: within a turn, and between agents if the input is passed along."""
    again, read, runs = defaultdict[str, int](int), 0, list[str]()
    for job in anatomy.jobs:
        before = sum(again.values())
        for work in job.works:
            sizes = [
                (c.usage.input, c.usage.cache_read or 0)
                for c in work.models
                if c.usage and c.usage.input and not c.inferred
            ]
            read += sum(size for size, _ in sizes)
            for (earlier, _), (size, cached) in pairwise([(_inherited(work), 0), *sizes]):
                again[work.agent] += max(0, earlier - cached) if _CACHEABLE <= earlier <= size else 0
        runs += [job.run.id] * (sum(again.values()) > before)
    if len(runs) >= _FEW_TIMES and (total := sum(again.values())) >= _WORTH_RESENT * read:
        agents = [name for name in sorted(again, key=again.__getitem__, reverse=True) if again[name] >= total / 10]
        text = f"About {percent(total / read)} of all input tokens, {total // len(anatomy.jobs):,} a run, were sent "
        text += f"before and not cached. That is so in {share_in_words(len(runs), len(anatomy.jobs), 'run')}."
        advice = "Turn on the provider's prompt cache, or hand over only the fields that are needed."
        yield Waste("resent_context", agents, text, advice, share(len(runs), len(anatomy.jobs)), runs[:3])


def _inherited(work: ReviewedTurn) -> int:
    """Tokens of its sender's first prompt that it is given too, at four characters to a token."""
    for sender in work.senders[:1]:
        first = next((call.usage.input for call in sender.models if call.usage and call.usage.input), 0)
        theirs = words_of(sender.turn.input) if first >= _CACHEABLE else []
        if theirs and overlap(theirs, words_of(work.turn.input)) >= _NEARLY_ALWAYS:
            return min(first, len(same_data(sender.turn.input)) // 4)
    return 0


def repeats(sample: WorkflowSample, anatomy: Anatomy) -> Iterator[Waste]:
    """A tool is worth a cache only if it takes a fair part of a run's time."""

    def found(cache: Cache, what: str, noun: str, agents: list[str], examples: list[str]) -> Iterator[Waste]:
        most = max(cache.hits.values())
        if cache.requests >= ENOUGH and most >= max(3, _WORTH_HITS * cache.requests):
            rates = "; ".join(
                f"for {name}, {share_in_words(hits, cache.requests, noun)}" for name, hits in cache.hits.items()
            )
            advice = (
                f"In {cache.changed:,} of these the answer was not the same as before, so see whether that matters."
            )
            advice = advice if cache.changed else "No recorded answer differed from the one before."
            yield Waste(
                "repeats",
                agents,
                f"A cache of {what} would serve, if kept {rates}.",
                advice,
                share(most, cache.requests),
                examples,
            )

    yield from found(
        sample.whole_runs,
        "whole answers",
        "run",
        [],
        [job.run.id for job in anatomy.jobs if job.served and job.run.calls][:3],
    )
    total = sum(job.seconds for job in anatomy.jobs)
    for name, cache in sample.tools.items():
        calls = [
            (job, call) for job in anatomy.jobs for call in job.run.calls if call.kind == "tool" and call.name == name
        ]
        if (
            sum(call.end - call.start for _, call in calls) / 1e9 * max(cache.hits.values()) / cache.requests
            >= _WORTH_SHARE * total
        ):
            agents = list(dict.fromkeys(filter(None, (job.run.agent_of(call) for job, call in calls))))
            yield from found(cache, f"the tool {name}", "call", agents, [])
