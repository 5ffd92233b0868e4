"""Learns which words of an input reliably bring which words, routes or tool calls."""

from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whobroke.signals.content.counting import Flags, WordCounts
from whobroke.text.words import NUMERIC

RELIABLE: Final = 0.8
FEWEST: Final = 8
"""Exchanges that must have a word before anything is learnt about it."""
_MOST_CUES: Final = 400
_MOST_OUTCOMES: Final = 600
_MOST_PARTNERS: Final = 3
_LIFT: Final = 0.3
_SURE, _SURE_OF_A_COPY = 28.0, 12.0
"""Twice the log likelihood ratio that a link needs. A word that brings itself is one guess, and any other is many."""


class Link(NamedTuple):
    partners: tuple[int, ...]
    """It holds if the output has any one of them."""
    seen: int
    held: int
    rivals: tuple[int, ...] = ()
    """Words that are common in other outputs, and come with this cue only where it does not hold."""

    @property
    def reliability(self) -> float:
        """A share of exchanges in which it surely holds."""
        share = (self.held + 1) / (self.seen + 2)
        return float(share - 1.5 * (share * (1 - share) / self.seen) ** 0.5)


class Links(NamedTuple):
    by_cue: dict[int, Link]
    causes: dict[int, tuple[int, ...]]
    """For partners that hardly ever come without a cue, all of their cues."""


class Pairs:
    """Inputs and outputs, as two tables of which has which word."""

    def __init__(self, inputs: WordCounts, outputs: WordCounts, *, of_words: bool) -> None:
        self._of_words = of_words
        self._cues, self._x = inputs.table(_MOST_CUES, FEWEST / 2, 0.97)
        self._outcomes, self._y = outputs.table(_MOST_OUTCOMES, FEWEST / 2, 0.995, self._cues)
        places = {word: place for place, word in enumerate(self._outcomes)}
        self._copy = np.array([places.get(cue, -1) for cue in self._cues], np.int64)

    def links(self, among: Flags) -> Links:
        x, y = self._x[among], self._y[among]
        if not (x.size and y.size):
            return Links({}, {})
        seen, xs, ys = x.sum(axis=0), x.astype(np.float32), y.astype(np.float32)
        together = xs.T @ ys
        on, off = (
            together / np.maximum(seen, 1)[:, None],
            (ys.sum(axis=0) - together) / np.maximum(len(x) - seen, 1)[:, None],
        )
        # A number that follows from a word, such as the month from "tomorrow", is true only for now.
        usable = (on >= 2 * off) | (1 - off >= 4 * (1 - on))
        usable &= ~np.array([self._of_words and bool(each & NUMERIC) for each in self._outcomes])
        if self._of_words:  # A word that is only ever copied from the input follows from itself, and from no other.
            own = np.flatnonzero(self._copy >= 0)
            copies = self._copy[own]
            usable[:, copies[together[own, copies] >= 0.95 * ys.sum(axis=0)[copies]]] = False
        found = []
        for cue in np.flatnonzero((seen >= FEWEST) & (seen <= len(x) - FEWEST)).tolist():
            copy, has = int(self._copy[cue]), x[:, cue]
            if copy >= 0 and _is_link(on[cue, copy], off[cue, copy], seen[cue], len(x), _SURE_OF_A_COPY, _LIFT):
                found.append((cue, [copy], y[:, copy]))
            elif (gains := (on[cue] - off[cue]) * usable[cue]).max() >= (0.25 if self._of_words else 0.05):
                partners, met = _partners(has, y, gains)
                if _is_link(met[has].mean(), met[~has].mean(), seen[cue], len(x), _SURE, _LIFT * self._of_words):
                    found.append((cue, partners, met))
        return self._needed(found, x, y)

    def _needed(self, found: list[tuple[int, list[int], Flags]], x: Flags, y: Flags) -> Links:
        """A word that only goes with a surer cue is no cue: it would fail on the first new kind of request."""
        counts = {cue: (int(x[:, cue].sum()), int((x[:, cue] & met).sum())) for cue, _, met in found}
        found.sort(key=lambda each: -Link((), *counts[each[0]]).reliability - (self._copy[each[0]] == each[1][0]))
        covered: dict[int, Flags] = {}
        causes: dict[int, list[int]] = {}
        links, totals = dict[int, Link](), y.sum(axis=0)
        for cue, partners, met in found:
            alone = x[:, cue] & ~covered[partners[0]] if partners[0] in covered else x[:, cue]
            seen, held = int(alone.sum()), int((alone & met).sum())
            if seen >= 4 and held >= RELIABLE * seen:
                rivals = _rivals(x[:, cue], met, y, totals) if self._of_words else []
                names = (tuple(self._outcomes[each] for each in some) for some in (partners, rivals))
                links[self._cues[cue]] = Link(next(names), *counts[cue], next(names))
                for each in partners:
                    covered[each] = covered[each] | x[:, cue] if each in covered else x[:, cue]
            for each in partners:
                causes.setdefault(each, []).append(cue)
        exclusive = {
            self._outcomes[partner]: tuple(self._cues[cue] for cue in cues)
            for partner, cues in causes.items()
            if x[y[:, partner]][:, cues].any(axis=1).mean() >= RELIABLE
        }
        return Links(links, exclusive)


def _partners(has: Flags, y: Flags, gains: NDArray[np.float32]) -> tuple[list[int], Flags]:
    """The best partner, and then other ways to say the same."""
    partners = [int(gains.argmax())]
    met, others = y[:, partners[0]], np.argsort(-gains, kind="stable")[1:12]
    others, weights = others[gains[others] > 0.04], np.where(has, 1 / has.sum(), -1 / (~has).sum())
    while len(others) and len(partners) < _MOST_PARTNERS and met[has].mean() < 0.98:
        more = (weights * ~met) @ y[:, others]
        if more.max() < max(0.02, 2.5 / has.sum()):
            break
        partners.append(int(others[more.argmax()]))
        met = met | y[:, partners[-1]]
    return partners, met


def _rivals(has: Flags, met: Flags, y: Flags, totals: NDArray[np.int64]) -> list[int]:
    beside, elsewhere = y[has & met].mean(axis=0), (totals - y[has].sum(axis=0)) / (~has).sum()
    share = elsewhere * (beside < 0.01) * (elsewhere >= max(0.3, 10 / (has & met).sum()))
    return [int(each) for each in np.argsort(-share, kind="stable")[:_MOST_PARTNERS] if share[each]]


def _is_link(on: float, off: float, seen: int, total: int, sure: float, lift: float) -> bool:
    if on < RELIABLE or on - off < lift or 1 - off < 3 * (1 - on):
        return False
    overall = (on * seen + off * (total - seen)) / total
    return bool(2 * (seen * _divergence(on, overall) + (total - seen) * _divergence(off, overall)) >= sure)


def _divergence(p: float, q: float) -> float:
    p, q = min(max(p, 1e-6), 1 - 1e-6), min(max(q, 1e-6), 1 - 1e-6)
    return float(p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q)))
