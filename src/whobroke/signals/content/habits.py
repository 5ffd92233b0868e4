"""Learns from the baseline's exchanges what each site usually does."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set
from itertools import chain, compress
from typing import Final

import numpy as np
from msgspec import Struct

from whobroke.signals.content.counting import Flags, WordCounts
from whobroke.signals.content.exchanges import AGREES, KEPT, Exchange
from whobroke.signals.content.links import FEWEST, RELIABLE, Link, Links, Pairs
from whobroke.signals.content.texts import ANY_VALUE, FOUND
from whobroke.text.words import FRAGMENT, NUMERIC, digest_of_word

MOST_EXCHANGES: Final = 3000
FEWEST_EXCHANGES: Final = 20
_MOST_SLOTS: Final = 200
_MOST_BROKEN: Final = (0.04, 0.04, 0.15, 0.08)
_ALWAYS_KEPT: Final = 0.88
"""For slots, words, routes and tool calls: if more of the baseline's exchanges than this would break one, the least
reliable are dropped. Those with this reliability never are."""
SAID: Final = 4
"""As the cue of a tool call, it sets a word that the agent said apart from the same word in its input."""
_ANY_VALUE: Final = (ANY_VALUE, ANY_VALUE ^ FOUND)
_NO_LINKS: Final = Links({}, {})
_NOTHING: Final = _NO_LINKS, frozenset[int](), frozenset[int]()


class Habits(Struct, omit_defaults=True):
    """Of one site. Words are kept as their digests, and only if at least three exchanges had them."""

    known: frozenset[int] = frozenset()
    """The words of its inputs."""
    strange: float = 1.0
    """An input with a larger share of other words than this is unlike those that it was learnt from."""
    wording: frozenset[int] = frozenset()
    """The words that it uses without having been given them."""
    constant: frozenset[int] = frozenset()
    """The words that are in so many of its inputs that to repeat one shows nothing."""
    links: Links = _NO_LINKS
    routes: Links = _NO_LINKS
    actions: Links = _NO_LINKS
    names: frozenset[int] = frozenset()
    """The agents that it hands to, and the tools that it calls."""
    slots: dict[int, Link] = {}
    """The marks of the values that it passes on."""
    usual_values: frozenset[int] = frozenset()
    """Those that it often states with no source, such as a number from its instructions."""
    invented: dict[int, float] = {}
    """For each shape of value, the share of outputs with one in which it has no source."""
    echoes: bool = True
    """Whether its outputs normally take something from their inputs."""
    routine: frozenset[int] | None = None
    """If not, the words of its commonest outputs. None if those are too varied to be known by their words."""
    stock: frozenset[int] = frozenset()
    """Whole outputs that it gives again and again."""
    varies: bool = True
    """Whether its outputs seldom repeat. Only then is one output for several inputs a sign of a fault."""
    calls_tools: float = 0.0
    """The share of its turns in which it does."""

    def is_familiar(self, exchange: Exchange) -> bool:
        if not (new := exchange.given - self.known):
            return True
        return all(word & NUMERIC for word in new) or _share(new, exchange.given) <= self.strange

    def takes_nothing(self, exchange: Exchange) -> bool:
        """A tool's own words are its data, in which the very words that it is asked for come up."""
        if KEPT in map(exchange.slots.get, _ANY_VALUE):
            return False
        telling = exchange.taken - self.constant
        telling = telling if exchange.site.kind == "result" else telling - self.wording
        return all(word & FRAGMENT for word in telling)

    def is_blank(self, exchange: Exchange) -> bool:
        """Whether it is a tool's way of saying that it found nothing. No link is expected to hold then."""
        return (
            exchange.site.kind == "result" and self.echoes and len(exchange.own) <= 12 and self.takes_nothing(exchange)
        )


def _share(part: Collection[int], whole: Collection[int]) -> float:
    """Without the numbers and ids, which are always new."""
    return sum([not word & NUMERIC for word in part]) / max(1, sum([not word & NUMERIC for word in whole]))


def mostly_in(words: frozenset[int], known: frozenset[int]) -> bool:
    return bool(words) and (words <= known or _share(words - known, words) < 0.5)


def action_cues(exchange: Exchange) -> frozenset[int]:
    """What it was asked, and apart from that what it said."""
    return exchange.given.union([word ^ SAID for word in exchange.said])


def fingerprint(words: frozenset[int]) -> int:
    return sum(words) % 2**32


def learn_site(exchanges: Sequence[Exchange], requests: Sequence[int]) -> list[Habits]:
    """Several sets of habits, each learnt without some of the requests. A run is judged by the one that left it out.

    So the baseline's own runs are judged exactly as later ones are. A request that is very common is in every set.
    One that came only a few times counts once, since it would pass for a pattern.
    """
    counts, firsts = Counter(requests), dict[object, tuple[Exchange, int]]()
    folds = 2 if len(exchanges) >= MOST_EXCHANGES / 2 else 5
    for place, (each, request) in enumerate(zip(exchanges, requests, strict=True)):
        is_common = counts[request] >= FEWEST
        firsts.setdefault(
            place if is_common else (request, each.given), (each, -1 if is_common else fold_of(request, folds))
        )
    exchanges, left_out = [each for each, _ in firsts.values()], np.array([fold for _, fold in firsts.values()])
    parts = [list(compress(exchanges, left_out != fold)) for fold in range(folds)]
    counted = _Counted(exchanges)
    learnt = [_vocabulary(part, left_out != fold, counted) for fold, part in enumerate(parts)]
    usable = np.array([each.known and not learnt[0].is_blank(each) for each in exchanges])
    words = Pairs(counted.heard, counted.said, of_words=True)
    routes = _choices((each.given for each in exchanges), [each.routes for each in exchanges])
    actions = _choices(map(action_cues, exchanges), [each.tools for each in exchanges])
    went_on = np.array([not each.failed for each in exchanges])
    for fold, (habits, part) in enumerate(zip(learnt, parts, strict=True)):
        habits.links = words.links(among := (left_out != fold) & usable)
        habits.routes = routes.links((left_out != fold) & went_on) if routes else _NO_LINKS
        habits.actions = actions.links(among) if actions else _NO_LINKS
        habits.slots = _slots([each for each in part if not habits.is_blank(each)], habits)
    _keep_the_reliable(learnt, [(each, learnt[fold]) for each, fold in zip(exchanges[:1000], left_out, strict=False)])
    return learnt


def fold_of(request: int, folds: int) -> int:
    """The two lowest bits of a digest are flags, and the same for most requests."""
    return (request >> 2) % folds


def _choices(cues: Iterable[frozenset[int]], chosen: list[tuple[str, ...]]) -> Pairs | None:
    if len(set(chosen)) < 2:
        return None
    outcomes = WordCounts(list(map(_digests, chosen)))
    return Pairs(WordCounts(list(cues)), outcomes, of_words=False)


class _Counted:
    """All of a site's exchanges, counted once for every set of habits."""

    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        said = [each.said for each in exchanges]
        self.exchanges, self.known = exchanges, np.array([each.known for each in exchanges])
        self.given, self.own = WordCounts([e.given for e in exchanges]), WordCounts([e.own for e in exchanges])
        has_results = any(each.found for each in exchanges)
        self.heard = WordCounts([each.given | each.found for each in exchanges]) if has_results else self.given
        self.said, self.outputs = WordCounts(said), WordCounts([[fingerprint(each)] for each in said])
        self.unsupported = WordCounts([{one.value for one in each.unsupported or ()} for each in exchanges])


def _vocabulary(exchanges: Sequence[Exchange], among: Flags, counted: _Counted) -> Habits:
    """`exchanges` are those that `among` picks."""
    if not exchanges:
        return Habits()
    outputs, spoke, n = [each for each in exchanges if each.known], among & counted.known, len(exchanges)
    is_tool = exchanges[0].site.kind == "result"
    habits = Habits(
        known=counted.given.common(among, n / 500),
        wording=counted.own.common(spoke, n / 300),
        constant=counted.heard.common(spoke, len(outputs) * (0.5 if is_tool else 0.2)),
        names=frozenset(digest_of_word(name) for each in exchanges for name in (*each.routes, *each.tools)),
        stock=counted.outputs.common(spoke, n / 200),
        calls_tools=sum(bool(each.tools) for each in exchanges) / n,
        usual_values=counted.unsupported.common(spoke, n * 0.03),
    )
    habits.varies = len({fingerprint(each.said) for each in outputs}) >= 0.25 * len(outputs)
    surely = counted.given.common(among, max(3, n / 500) + 1)  # As if each were left out in turn.
    habits.strange = float(np.quantile(counted.given.shares_outside(surely)[among], 0.92))
    traced = [each for each in outputs if each.unsupported is not None]
    shapes = Counter(chain.from_iterable(each.shapes for each in traced))
    invented = Counter(
        shape
        for each in traced
        for shape in {shape for shape, value, _, _ in each.unsupported or () if value not in habits.usual_values}
    )
    habits.invented = {shape: round(count / (shapes[shape] + 10), 2) for shape, count in invented.most_common(50)}
    plain = np.array([bool(flag) and habits.takes_nothing(e) for e, flag in zip(counted.exchanges, spoke, strict=True)])
    habits.echoes = bool(plain.sum() <= (0.6 if is_tool else 0.25) * len(outputs))
    if not habits.echoes:
        odd = counted.said.shares_outside(habits.wording | habits.constant)[plain] >= 0.5
        habits.routine = counted.said.common(plain, 0.04 * len(outputs)) if odd.sum() <= 0.2 * len(outputs) else None
    return habits


def _slots(exchanges: Sequence[Exchange], habits: Habits) -> dict[int, Link]:
    """A field whose words the site says anyway only seems to be passed on, and would be lost by any shorter output."""
    seen = Counter(chain.from_iterable(each.slots for each in exchanges))
    kept = Counter(mark for each in exchanges for mark, state in each.slots.items() if state == KEPT)
    slots = {mark: Link((), count, kept[mark]) for mark, count in seen.most_common(_MOST_SLOTS) if count >= FEWEST}
    idle = [] if habits.echoes else [each for each in exchanges if each.known and habits.takes_nothing(each)]
    by_chance = Counter(mark for each in idle for mark, state in each.slots.items() if state == KEPT)
    return {
        mark: link
        for mark, link in slots.items()
        if link.held >= (0.6 if mark == AGREES else RELIABLE) * link.seen and by_chance[mark] < RELIABLE * link.held
    }


def _keep_the_reliable(learnt: Sequence[Habits], held_out: Sequence[tuple[Exchange, Habits]]) -> None:
    """Drops the least reliable links and slots, until few of the exchanges that they were not learnt from break any."""
    worst = np.zeros((4, len(held_out)))
    for place, (each, habits) in enumerate(held_out):
        if not habits.is_blank(each):
            lost = [habits.slots[mark] for mark, state in each.slots.items() if state and mark in habits.slots]
            worst[0, place] = max([link.reliability for link in lost], default=0.0)
            for kind, (links, cues, outcomes) in enumerate(expectations(each, habits), 1):
                if links.by_cue and (broken := broken_links(links, cues, outcomes)[1]):
                    worst[kind, place] = max(links.by_cue[cue].reliability for cue in broken)
    floors = [
        min(_ALWAYS_KEPT, np.quantile(each, 1 - most, method="lower"))
        for each, most in zip(worst, _MOST_BROKEN, strict=True)
    ]
    for habits in learnt:
        kinds = habits.slots, habits.links.by_cue, habits.routes.by_cue, habits.actions.by_cue
        for by_cue, floor in zip(kinds, floors, strict=True):
            for cue in [cue for cue, link in by_cue.items() if link.reliability <= floor and cue != AGREES]:
                del by_cue[cue]


def expectations(exchange: Exchange, habits: Habits) -> list[tuple[Links, Set[int], Set[int]]]:
    """The links, the cues and the outcomes of its words, of its routes and of its tool calls.

    An agent or a tool that the baseline did not know may well be the right one, so nothing is expected beside it.
    """
    found: list[tuple[Links, Set[int], Set[int]]] = [_NOTHING] * 3
    if exchange.known and habits.links.by_cue:
        found[0] = habits.links, exchange.given | exchange.found, exchange.said
    if habits.routes.by_cue and not exchange.failed and (routes := _digests(exchange.routes)) <= habits.names:
        found[1] = habits.routes, exchange.given, routes
    if exchange.known and habits.actions.by_cue and (tools := _digests(exchange.tools)) <= habits.names:
        found[2] = habits.actions, action_cues(exchange), tools
    return found


def _digests(names: Iterable[str]) -> set[int]:
    return set(map(digest_of_word, names))


def broken_links(links: Links, cues: Set[int], outcomes: Set[int]) -> tuple[set[int], set[int]]:
    """The cues that expect something, and those of them whose partner did not come."""
    by_cue = links.by_cue
    present = by_cue.keys() & cues
    return present, {cue for cue in present if outcomes.isdisjoint(by_cue[cue].partners)}
