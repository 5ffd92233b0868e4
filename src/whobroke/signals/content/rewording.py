"""Tells new wording from harm, by reading a site's exchanges since a content signal got worse.

New wording is applied throughout, and still follows from the input. A fault strikes some outputs and leaves the rest as
they were, or puts nothing in the place of what it loses.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cached_property
from itertools import accumulate, chain
from typing import Final, NamedTuple

from whobroke.signals.content.exchanges import Exchange
from whobroke.signals.content.habits import broken_links, expectations, fingerprint
from whobroke.signals.content.judging import Reading, has_new_words, new_words, unsupported
from whobroke.text.words import NUMERIC, digest_of_word

_FEWEST: Final = 8
_ENOUGH: Final = 40
"""Among so many flagged exchanges, new words for the old ones would have shown themselves."""
_THROUGHOUT: Final = 0.85
_LEFT_OVER: Final = 0.35
"""New wording must account for all but this share of the rise."""


class Seen(NamedTuple):
    run: int
    reading: Reading
    later: list[Exchange]
    """Those that followed in the same run."""


def is_reworded(signal: str, before: Sequence[Seen], since: Sequence[Seen]) -> bool | None:
    """`since` may begin some time before the change. None if there are too few exchanges to tell."""
    if signal == "wording":
        return True
    signal = signal if any(signal in each.reading.flags for each in since) else "omission"
    change = _Change(signal, before, since)
    if len(change.flagged) < _FEWEST:
        return None if len(since) < 4 * _ENOUGH else change.restyled
    left = [each for each in change.flagged if not change.explains(each.reading)]
    by_chance = change.usual * len(change.window)
    if len(left) - by_chance <= _LEFT_OVER * (len(change.flagged) - by_chance):
        return True
    in_new_words = sum(bool(new_words(each.reading.exchange, each.reading.habits)) for each in left) > len(left) / 2
    return None if in_new_words and signal in ("omission", "mismatch") and len(change.flagged) < _ENOUGH else False


def flags_of(signal: str, readings: Sequence[Reading]) -> list[bool]:
    """With the outputs that were given to several inputs, which one run alone cannot show."""
    inputs = defaultdict[frozenset[int], set[frozenset[int]]](set)
    for each in (each for each in readings if each.may_be_stuck and signal == "generic"):
        inputs[each.exchange.said].add(each.exchange.given)
    return [each.flags.get(signal) or len(inputs.get(each.exchange.said, ())) > 2 for each in readings]


def _share(flags: Iterable[bool]) -> float:
    return sum(found := list(flags)) / max(1, len(found))


def looks_new(before: Sequence[Seen], readings: Sequence[Reading]) -> bool:
    """They have new words, or a word has come into use, or one that was nearly always there has gone."""
    sides = (
        [each.reading for each in before if each.reading.exchange.known],
        [each for each in readings if each.exchange.known],
    )
    if min(map(len, sides)) < _FEWEST:
        return False
    margin = 1.5 * sum(1 / len(side) for side in sides) ** 0.5
    old, new = (_share(has_new_words(each.exchange, each.habits) for each in side) for side in sides)
    then, now = (Counter(chain.from_iterable(each.exchange.said for each in side)) for side in sides)
    own = Counter(chain.from_iterable(each.exchange.own for each in sides[1]))
    came = (own[word] / len(sides[1]) - 3 * then[word] / len(sides[0]) for word in own if not word & NUMERIC)
    went = (count / len(sides[0]) - 3 * now[word] / len(sides[1]) - 0.4 for word, count in then.items())
    return max(new - old, *came, *went) > max(0.25, margin)


class _Change:
    def __init__(self, signal: str, before: Sequence[Seen], since: Sequence[Seen]) -> None:
        self._signal, self._before = signal, [each for each in before if each.reading.exchange.known]
        self.usual = _share(each.reading.flags[signal] for each in before if signal in each.reading.flags)
        judged = [each for each in since if signal in each.reading.flags]
        pairs = list(zip(judged, flags_of(signal, [each.reading for each in judged]), strict=True))
        # A canary changes only its own runs.
        counts = Counter(each.reading.exchange.setup for each, flag in pairs if flag)
        sizes = Counter(each.reading.exchange.setup for each, _ in pairs)
        worst = max((count / (sizes[setup] + 5) for setup, count in counts.items()), default=0)
        pairs = [pair for pair in pairs if counts[setup := pair[0].reading.exchange.setup] >= worst / 2 * sizes[setup]]
        middle = (self.usual + _share(flag for _, flag in pairs[len(pairs) // 2 :])) / 2
        sums = [0.0, *accumulate(flag - middle for _, flag in pairs)]
        pairs = pairs[sums.index(min(sums)) :]
        self.window = [each.reading for each, _ in pairs]
        self.flagged = [each for each, flag in pairs if flag]
        self._passed = [each.reading for each, flag in pairs if not flag]
        self._throughout = len(self.flagged) >= _THROUGHOUT * len(pairs)
        self._cued = Counter(chain.from_iterable(each.cues for each in self.window))
        self._broken = Counter(chain.from_iterable(each.broken for each in self.window))

    def explains(self, reading: Reading) -> bool:
        exchange, is_tool = reading.exchange, reading.exchange.site.kind == "result"
        match self._signal:
            case "omission":
                displaced = unsupported(reading) and not reading.broken.isdisjoint(exchange.slots)
                is_form = (self._has_ceased(reading) and (self._looks_new or not is_tool)) or self.restyled
                harmless = not (displaced or reading.flags.get("generic") or self._reaches_the_end)
                return self._is_said_otherwise(reading) or bool(is_form and harmless)
            case "mismatch":
                is_form = self.restyled or (self._has_ceased(reading) and self._looks_new)
                return self._is_said_otherwise(reading) or (is_form and not self._is_swap(reading))
            case "generic" if not reading.habits.echoes:
                return self._has_new_stock
            case "generic":
                varies = len({fingerprint(each.exchange.said) for each in self.window}) > len(self.window) / 2
                still_fits = (varies and is_tool) or len(reading.broken) < len(reading.cues)
                is_form = self._throughout and self._looks_new and still_fits and not self._reaches_the_end
                return is_form or self._replaced_among_flagged(reading)
            case "unsupported":
                values = unsupported(reading)
                if all(self._stated[each.value] >= max(3, len(self.flagged) / 5) for each in values):
                    return True  # A new constant, as in a footer.
                is_form = self._throughout or (self.restyled and not any(each.is_id for each in values))
                return is_form and reading.broken.isdisjoint(exchange.slots)
            case "missing_action":
                links, cues, tools = expectations(exchange, reading.habits)[2]
                broken = broken_links(links, cues, tools)[1]
                as_often = all(self._calls_as_often(links.by_cue[cue].partners) for cue in broken - exchange.given)
                return as_often and (self.restyled or (self._looks_new and broken.isdisjoint(exchange.given)))
        return self._throughout or (self._signal == "foreign" and self.restyled)

    @cached_property
    def restyled(self) -> bool:
        """Whether even the outputs that pass are written otherwise than before."""
        return looks_new(self._before, self._passed)

    @cached_property
    def _looks_new(self) -> bool:
        return looks_new(self._before, self.window)

    def _has_ceased(self, reading: Reading) -> bool:
        """Whether what this output lacks is now lacking from nearly all that it is expected of."""
        return any(self._broken[cue] >= max(3, _THROUGHOUT * self._cued[cue]) for cue in reading.broken)

    @cached_property
    def _reaches_the_end(self) -> bool:
        """Whether less of the site's input now comes through to the last step of the run."""

        def through(side: Sequence[Seen]) -> float:
            ends = [
                (each.reading, [e for e in each.later if e.known and e.agent != each.reading.exchange.agent])
                for each in side
            ]
            pairs = [
                (r.exchange.given - r.habits.constant - r.habits.wording, later[-1].said) for r, later in ends if later
            ]
            return sum(len(given & said) for given, said in pairs) / max(1, len(pairs))

        return through(self.flagged) < 0.8 * through(self._before) - 0.1

    def _is_swap(self, reading: Reading) -> bool:
        """Whether a word that still goes with its own input stands where another, which still does too, should."""
        links = reading.habits.links
        if not any(self._broken[cue] < self._cued[cue] / 2 for cue in reading.broken if cue in links.by_cue):
            return False
        return (
            any(
                self._intruding[word] < self._said[word] / 2 and self._said[word] >= _FEWEST
                for word in reading.intruders
            )
            and self.usual < 0.05
        )

    @cached_property
    def _said(self) -> Counter[int]:
        return Counter(chain.from_iterable(each.exchange.said for each in self.window))

    @cached_property
    def _intruding(self) -> Counter[int]:
        return Counter(
            word
            for each in self.window
            for word in each.exchange.own & each.habits.links.causes.keys()
            if (each.exchange.given | each.exchange.found).isdisjoint(each.habits.links.causes[word])
        )

    @cached_property
    def _stated(self) -> Counter[int]:
        return Counter(value for each in self.flagged for value in {one.value for one in unsupported(each.reading)})

    @cached_property
    def _has_new_stock(self) -> bool:
        """For a site with stock outputs: whether as many of the old ones have gone as new ones have come."""
        old = Counter(each.reading.exchange.said for each in self._before)
        now = {each.exchange.said for each in self._passed}
        gone = sum(
            count for said, count in old.items() if said not in now and count * len(self.window) > 3 * old.total()
        )
        collapsed = len({each.exchange.said for each in self.window}) == 1 < sum(count > 2 for count in old.values())
        replaced = (
            self._throughout or self.restyled or gone / max(1, old.total()) > 0.6 * len(self.flagged) / len(self.window)
        )
        return replaced and not collapsed

    def _calls_as_often(self, tools: Sequence[int]) -> bool:
        then, now = (
            _share(digest_of_word(name) in tools for each in side for name in each.exchange.tools or ("",))
            for side in ([each.reading for each in self._before], self.window)
        )
        return now >= _THROUGHOUT * then

    def _is_said_otherwise(self, reading: Reading) -> bool:
        """Whether a new word now stands for one of the words that it no longer repeats."""
        ceased = self._has_ceased(reading) and self._stands_in(reading, self._in_window)
        return ceased or self._replaced_among_flagged(reading)

    def _replaced_among_flagged(self, reading: Reading) -> bool:
        return self._stands_in(reading, self._in_flagged)

    def _stands_in(self, reading: Reading, goes_with: Callable[[int, int], bool]) -> bool:
        exchange = reading.exchange
        lost = (reading.broken - exchange.slots.keys()) or _heard(reading) - exchange.taken
        return any(goes_with(old, new) for new in list(_new(reading))[:30] for old in list(lost)[:30])

    @cached_property
    def _in_window(self) -> Callable[[int, int], bool]:
        return _associations(self.window)

    @cached_property
    def _in_flagged(self) -> Callable[[int, int], bool]:
        return _associations([each.reading for each in self.flagged])


def _heard(reading: Reading) -> Set[int]:
    return reading.exchange.given | reading.exchange.found


def _new(reading: Reading) -> Set[int]:
    return reading.exchange.own - reading.habits.wording


def _associations(readings: Sequence[Reading]) -> Callable[[int, int], bool]:
    """Whether an input's word brings an output's new word, among these exchanges."""
    heard, said = defaultdict[int, int](int), defaultdict[int, int](int)
    for place, each in enumerate(readings):
        for rows, words in ((heard, _heard(each)), (said, _new(each))):
            for word in words:
                rows[word] |= 1 << place

    def goes_with(old: int, new: int) -> bool:
        both, cued = (heard[old] & said[new]).bit_count(), heard[old].bit_count()
        others = len(readings) - cued
        elsewhere = (said[new].bit_count() - both + 0.5) / (others + 1)
        return both >= 3 and others >= 4 and both / cued >= max(0.3, 3 * elsewhere) and elsewhere**both < 0.002

    return goes_with
