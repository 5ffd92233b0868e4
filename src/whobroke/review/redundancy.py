"""Finds agents that repeat another, pass their input through, or check what nearly always passes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Final, NamedTuple

from whobroke.review.anatomy import ENOUGH, Anatomy, ReviewedTurn, share, words_of
from whobroke.review.result import Waste
from whobroke.signals.payloads import unfavourable
from whobroke.stats.intervals import share_in_words

_NEARLY_ALWAYS: Final = 0.9
_NEARLY_ALL_PASS: Final = 0.95
_ALIKE: Final = 0.85
_MOST_AGENTS: Final = 40
_REMARK: Final = 12
"""Words that may stand beside a choice, as its reason, without being work of their own."""


class Redundant(NamedTuple):
    waste: Waste
    agent: str
    heir: str | None
    """Who does its job already."""
    caught: Sequence[ReviewedTurn] = ()
    """For a validator, the turns in which it turned something down."""


def redundant(anatomy: Anatomy) -> list[Redundant]:
    """Each agent once, and never together with its heir."""
    known = [name for name in anatomy.works if anatomy.is_known(name)][:_MOST_AGENTS]
    found: dict[str, Redundant] = {}
    alone = (each for name in known for each in (_idle_validator(anatomy, name), _pass_through(anatomy, name)))
    for each in (*alone, *(_duplicate(anatomy, *pair) for pair in combinations(known, 2))):
        if each and each.agent not in found and each.heir not in found and len(found) < len(anatomy.works) - 1:
            found[each.agent] = each
    return list(found.values())


def _examples(works: Sequence[ReviewedTurn]) -> list[str]:
    return [work.job.run.id for work in works[:3]]


def _only_thinks(anatomy: Anatomy, agent: str) -> bool:
    """It calls no tool and chooses no route, so its output is all that it gives."""
    delegates = any(each.turn.parent == work.index for work in anatomy.works[agent] for each in work.receivers)
    return not (anatomy.tools_of(agent) or anatomy.routes(agent) or delegates)


def _verdict(work: ReviewedTurn) -> bool | None:
    """Whether it passed what it was given, if a verdict is all that it adds."""
    fields = work.adds if type(work.adds) is dict else {"": work.adds}
    said = (
        unfavourable(str(name), str(value).casefold().strip(" ."))
        for name, value in fields.items()
        if type(value) in (bool, str)
    )
    verdicts = [each for each in said if each is not None]
    others = [name for name, value in fields.items() if len(words_of(value)) > _REMARK and not _explains(str(name))]
    return not any(verdicts) if verdicts and not others else None


def _explains(name: str) -> bool:
    return any(
        word in name.lower() for word in ("reason", "feedback", "comment", "note", "expla", "critique", "rationale")
    )


def _idle_validator(anatomy: Anatomy, agent: str) -> Redundant | None:
    works = [work for work in anatomy.firsts[agent] if not work.turn.error]
    judged = [(work, passed) for work in works if (passed := _verdict(work)) is not None and work.senders]
    if (
        anatomy.tools_of(agent)
        or not anatomy.uses_model(agent)
        or len(judged) < max(ENOUGH, _NEARLY_ALWAYS * len(works))
    ):
        return None
    caught = [work for work, passed in judged if not passed]
    if (passes := len(judged) - len(caught)) < _NEARLY_ALL_PASS * len(judged):
        return None
    waste = Waste(
        "idle_validator",
        [agent],
        f"{agent} asks a model for a verdict, and passes {share_in_words(passes, len(judged), 'run')}.",
        "A schema check in code might do. "
        + ("First read what it turned down." if caught else "It has never turned anything down here."),
        share(passes, len(judged)),
        _examples(caught or works),
    )
    return Redundant(waste, agent, anatomy.usual_neighbour(agent, "senders"), caught)


def overlap(part: Sequence[str], whole: Sequence[str]) -> float:
    """The share of one text's pairs of words that the other has too. To reorder is to change."""
    pairs = set(pairwise(["", *part, ""]))
    return len(pairs & set(pairwise(["", *whole, ""]))) / len(pairs)


def _passes_on(work: ReviewedTurn) -> bool:
    """What it gives is all that it got, or under shared state one of the fields, with hardly a word changed."""
    given, said = work.turn.input, words_of(work.adds)
    if not said:
        return bool(work.turn.output == given)
    sources = [given, *(given.values() if type(given) is dict else ())][:40]
    return any(min(overlap(said, each), overlap(each, said)) >= _NEARLY_ALWAYS for each in map(words_of, sources))


def _pass_through(anatomy: Anatomy, agent: str) -> Redundant | None:
    works = [w for w in anatomy.works[agent] if not w.turn.error and None not in (w.turn.input, w.turn.output)]
    if len(works) < ENOUGH or not _only_thinks(anatomy, agent) or anatomy.choices[agent]:
        return None
    if len({tuple(words_of(work.turn.input)[:200]) for work in works}) < 3:  # One fixed text says nothing of its work.
        return None
    idle = [work for work in works if _passes_on(work)]
    if len(idle) < _NEARLY_ALWAYS * len(works):
        return None
    text = f"{agent} gives back what it was given in {share_in_words(len(idle), len(works), 'turn')}."
    waste = Waste(
        "pass_through", [agent], text, "Hand its input straight on.", share(len(idle), len(works)), _examples(idle)
    )
    return Redundant(
        waste, agent, anatomy.usual_neighbour(agent, "senders") or anatomy.usual_neighbour(agent, "receivers")
    )


def _duplicate(anatomy: Anatomy, one: str, other: str) -> Redundant | None:
    """Of the two, the later goes, unless only the earlier has no other job."""
    theirs = {id(work.job): work for work in anatomy.firsts[other] if not work.turn.error}
    pairs = [(w, theirs[id(w.job)]) for w in anatomy.firsts[one] if id(w.job) in theirs and not w.turn.error]
    if len(pairs) < ENOUGH or (anatomy.sees_models and not (anatomy.uses_model(one) and anatomy.uses_model(other))):
        return None
    for spare, kept, ordered in ((other, one, [pair[::-1] for pair in pairs]), (one, other, pairs)):
        if _only_thinks(anatomy, spare) and len(pairs) >= _NEARLY_ALWAYS * len(anatomy.firsts[spare]):
            agreeing, what = _same_choice(anatomy, ordered) or _same_words(ordered)
            if len(agreeing) >= _NEARLY_ALWAYS * len(pairs):
                text = f"{spare} and {kept} {what} in {share_in_words(len(agreeing), len(pairs), 'run')}."
                advice = f"Let {kept} answer for both, unless you use their disagreement."
                waste = Waste(
                    "duplicate", [spare, kept], text, advice, share(len(agreeing), len(pairs)), _examples(agreeing)
                )
                return Redundant(waste, spare, kept)
    return None


def _same_choice(
    anatomy: Anatomy, pairs: Sequence[tuple[ReviewedTurn, ReviewedTurn]]
) -> tuple[list[ReviewedTurn], str] | None:
    """Under whatever names. Each of the spare agent's choices must be the other's, far more often than by chance."""
    spare, kept = (anatomy.choices[work.agent] for work in pairs[0])
    if not spare or sum(_adds_more(work, spare) for work, _ in pairs) > len(pairs) / 2:
        return None
    matches = [
        max(
            ((_agreeing(pairs, own, theirs), own, theirs) for theirs in kept),
            key=lambda each: len(each[0]),
            default=None,
        )
        for own in spare
    ]
    worst = min(filter(None, matches), key=lambda each: len(each[0]), default=None)
    return worst and (worst[0], f"make the same choice ({worst[1]} and {worst[2]})")


def _adds_more(work: ReviewedTurn, choices: Sequence[str] | dict[str, Counter[str]]) -> bool:
    fields = work.adds if type(work.adds) is dict else {"": work.adds}
    rest = (value for name, value in fields.items() if f"`{name}`" not in choices and not _explains(str(name)))
    return any(type(value) in (list, dict) or len(words_of(value)) > 3 for value in rest)


def _agreeing(pairs: Sequence[tuple[ReviewedTurn, ReviewedTurn]], own: str, theirs: str) -> list[ReviewedTurn]:
    table = defaultdict[tuple[str | None, str | None], list[ReviewedTurn]](list)
    for one, other in pairs:
        table[one.choices.get(own), other.choices.get(theirs)].append(one)
    matched: dict[str | None, str | None] = {}
    for mine, other_value in sorted(table, key=lambda cell: -len(table[cell])):
        if mine not in matched and other_value not in matched.values():
            matched[mine] = other_value
    agreeing = [work for cell in matched.items() for work in table[cell]]
    ours, others = (Counter(side) for side in zip(*(cell for cell, works in table.items() for _ in works), strict=True))
    chance = sum(ours[mine] * others[value] for mine, value in matched.items()) / len(pairs) ** 2
    return agreeing if len(agreeing) / len(pairs) - chance >= 0.7 * (1 - chance) else []


def _same_words(pairs: Sequence[tuple[ReviewedTurn, ReviewedTurn]]) -> tuple[list[ReviewedTurn], str]:
    """Only if both work from the same start, and what they say follows the request."""
    said = [
        (one, words_of(one.adds), words_of(other.adds))
        for one, other in pairs
        if other not in (*one.senders, *one.receivers)
    ]
    alike = [(one, a) for one, a, b in said if len(a) > _REMARK and min(overlap(a, b), overlap(b, a)) >= _ALIKE]
    usual = sum(overlap(a, b) >= _ALIKE for (_, a), (_, b) in pairwise(alike))
    return [one for one, _ in alike] * (usual < len(alike) / 2), "write nearly the same"
