"""Allows for what was asked: the words of the requests as terms of a metric's expected value, and shifts in them."""

from collections.abc import Collection
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whobroke.measure.table import Floats, Ints, Mask, Table
from whobroke.model.text import listing
from whobroke.signals.builtin.traffic import Requests
from whobroke.text.words import digest_of_word, words

_MOST_WORDS: Final = 256
_MOST_TERMS: Final = 12
_FEWEST: Final = 15
_SURE: Final = 3.7
"""The z at which a word counts. A weight that is only noise would make a healthy metric look shifted later."""


class Asked:
    """Which of a table's runs have which words."""

    def __init__(self, table: Table) -> None:
        self._notes, self._size = table.notes.get(Requests.name, {}), len(table)
        packed = [note[0] for note in self._notes.values()]
        self._words = np.frombuffer(b"".join(packed), np.uint32)
        self._rows = np.repeat(np.fromiter(self._notes, np.int64), [len(each) // 4 for each in packed])

    @property
    def known(self) -> Mask:
        """The runs whose request was recorded."""
        return np.isin(np.arange(self._size), list(self._notes))

    def text(self, row: int) -> str:
        """How the request begins."""
        return str(self._notes[row][1])

    def counts(self, among: Mask) -> tuple[Ints, Ints]:
        """The digests of these runs' words, in order, and how many of the runs have each."""
        digests, counts = np.unique(self._words[among[self._rows]], return_counts=True)
        return digests.astype(np.int64), counts

    def columns(self, digests: Collection[int]) -> dict[int, Mask]:
        return dict(zip(known := sorted(digests), self.matrix(np.array(known, np.int64)), strict=True))

    def matrix(self, digests: Ints) -> Mask:
        """One row for each of these digests, which are in order."""
        found = np.zeros((len(digests), self._size), np.bool_)
        if len(digests):
            places = np.minimum(digests.searchsorted(self._words), len(digests) - 1)
            hit = digests[places] == self._words
            found[places[hit], self._rows[hit]] = True
        return found

    @cached_property
    def _common(self) -> tuple[Ints, NDArray[np.float32]]:
        digests, counts = np.unique(self._words, return_counts=True)
        spread = np.minimum(counts, self._size - counts)
        chosen = np.sort([each for each in np.argsort(-spread, kind="stable")[:_MOST_WORDS] if spread[each] >= _FEWEST])
        common = digests[chosen.astype(np.int64)].astype(np.int64)
        return common, self.matrix(common).astype(np.float32)

    def fit(self, rows: Ints, residuals: Floats) -> tuple[dict[int, float], float, Floats]:
        """The words that clearly matter, each with its weight; a constant; and what is left of the residuals."""
        (digests, matrix), n = self._common, len(rows)
        if not len(digests) or not residuals.any():
            return {}, 0.0, residuals
        sums, chosen, left, weights = np.zeros((3, self._size), np.float32), list[int](), residuals, np.zeros(1)
        while len(chosen) < min(_MOST_TERMS, n / 40):
            sums[:, rows] = np.ones(n), left, left**2
            count, total, squares = (matrix @ sums.T).T
            usable = (count >= _FEWEST) & (count <= n - _FEWEST)
            usable[chosen] = False
            count, overall = np.clip(count, 1, n - 1), float(left @ left)
            # Rare events are far from normal, so the side with fewer runs is given its own variance if that is larger.
            minor = np.where(count < n / 2, squares / count, (overall - squares) / (n - count))
            z = usable * np.abs(total) / np.sqrt(np.maximum(minor, overall / n) * count * (1 - count / n) + 1e-9)
            if z.max() < _SURE:
                break
            chosen.append(int(z.argmax()))
            design = np.vstack([np.ones(n), matrix[chosen][:, rows]])
            weights = np.linalg.solve(design @ design.T + np.diag([0.0] + [1.0] * len(chosen)), design @ residuals)
            left = residuals - weights @ design
        return dict(zip(digests[chosen].tolist(), weights[1:].tolist(), strict=True)), float(weights[0]), left

    def shift(self, before: Ints, since: Ints) -> "RequestShift | None":
        """How the requests of these two sets of rows differ, if they clearly do."""
        firsts = [{self._notes[row][0]: row for row in side.tolist() if row in self._notes} for side in (before, since)]
        asked = [np.array([row for row in side.tolist() if row in self._notes], np.int64) for side in (before, since)]
        if min(map(len, asked)) < 2 * _FEWEST:
            return None
        # A request that came twice would vouch for itself. Where there are few different ones, each use counts.
        varied = sum(map(len, firsts)) > sum(map(len, asked)) / 4
        sides = [np.array(list(each.values())) for each in firsts] if varied else asked
        side = np.full(self._size, -1)
        side[asked[0]], side[asked[1]] = 0, 1
        counted, wanted = np.isin(self._rows, np.concatenate(sides)), side[self._rows] >= 0
        rows, counted, (digests, codes) = (
            self._rows[wanted],
            counted[wanted],
            np.unique(self._words[wanted], return_inverse=True),
        )
        counts = np.array(
            [np.bincount(codes[counted & (side[rows] == each)], minlength=len(digests)) for each in (0, 1)]
        )
        sizes, own = np.array([[len(each)] for each in sides]), np.array([side[rows] == 0, side[rows] == 1])
        # Naive Bayes, with each run left out of the counts that score it.
        others, totals = counts[:, codes] - own, sizes - own
        pooled = others.sum(axis=0) / totals.sum(axis=0)
        rates = (others + 2 * totals / totals.mean(axis=0)) / totals + pooled / 10
        scores = np.bincount(rows, np.log(rates[1] / rates[0]) * (pooled > 0), self._size)
        ranks = np.argsort(np.argsort(scores[np.concatenate(sides)], kind="stable")) / sizes.sum()
        gap = ranks[len(sides[0]) :].mean() - ranks[: len(sides[0])].mean()
        shares = counts / sizes
        z = (shares[1] - shares[0]) / np.sqrt((counts.sum(axis=0) + 2) / sizes.sum() * (1 / sizes).sum())
        if gap < max(0.04, 4 * np.sqrt((1 / sizes).sum() / 12)) or z.max() < 3:
            return None
        risen = {
            int(digests[at]): tuple(shares[:, at].tolist()) for at in np.argsort(-z, kind="stable")[:12] if z[at] >= 3
        }
        examples = [self._notes[row][1] for row in sides[1][np.argsort(-scores[sides[1]], kind="stable")[:60]].tolist()]
        return RequestShift(np.where(side >= 0, scores, np.nan), risen, examples)


class RequestShift(NamedTuple):
    scores: Floats
    """For each run of the table, how typical its request is of the later runs. NaN if it was not compared."""
    risen: dict[int, tuple[float, ...]]
    """The words that have gained most, with the share of the requests that had each before and since."""
    examples: list[str]

    @property
    def gain(self) -> float:
        return max(since - before for before, since in self.risen.values())

    @property
    def words(self) -> str:
        names = {digest_of_word(word): word for text in self.examples for word in words(text)}
        named = sorted((each for each in self.risen if each in names), key=lambda each: len(names[each]) < 4)[:3]
        parts = [
            "“{}” ({:.0%} of requests before, {:.0%} since)".format(names[each], *self.risen[each]) for each in named
        ]
        more = f" more often with {listing(parts)}" if parts else " other things"
        return f"Users now ask{more}. For example: “{' '.join(self.examples[0].split())}”"
