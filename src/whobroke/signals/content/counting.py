"""Indexes the words of many exchanges, so that any part of them can be counted without reading them again."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Final

import numpy as np
from numpy.typing import NDArray

from whobroke.text.words import FRAGMENT, NUMERIC

Flags = NDArray[np.bool_]
_MOST_WORDS: Final = 1500


class WordCounts:
    """Each row is the set of words of one text. `among` always has one flag for each row."""

    def __init__(self, rows: Sequence[Collection[int]]) -> None:
        self._size = len(rows)
        self._rows = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        self._words, self._codes = np.unique(np.fromiter(chain.from_iterable(rows), np.int64), return_inverse=True)

    def _counts(self, among: Flags) -> NDArray[np.intp]:
        return np.bincount(self._codes[among[self._rows]], minlength=len(self._words))

    def common(self, among: Flags, least: float) -> frozenset[int]:
        """The commonest words that are in at least so many of these rows, and in three or more."""
        counts = self._counts(among)
        often = np.flatnonzero(counts >= max(3, least))
        return frozenset(self._words[often[np.argsort(-counts[often], kind="stable")[:_MOST_WORDS]]].tolist())

    def shares_outside(self, known: Collection[int]) -> NDArray[np.float64]:
        """For each row, the share of its words that are not known. Numbers and ids do not count."""
        counted = self._words & NUMERIC == 0
        new = counted & ~np.isin(self._words, list(known))
        part, whole = (np.bincount(self._rows[each[self._codes]], minlength=self._size) for each in (new, counted))
        return part / np.maximum(whole, 1)

    def table(self, most: int, least: float, limit: float, first: Collection[int] = ()) -> tuple[list[int], Flags]:
        """The commonest words that are in no more than the share `limit` of the rows, and which rows have each."""
        counts = np.bincount(self._codes, minlength=len(self._words))
        usable = np.flatnonzero((counts >= least) & (counts <= limit * self._size) & (self._words & FRAGMENT == 0))
        chosen = np.sort(usable[np.lexsort((-counts[usable], ~np.isin(self._words[usable], list(first))))[:most]])
        places = np.full(len(self._words), -1)
        places[chosen] = np.arange(len(chosen))
        table, hit = np.zeros((self._size, len(chosen)), np.bool_), places[self._codes] >= 0
        table[self._rows[hit], places[self._codes[hit]]] = True
        return self._words[chosen].tolist(), table
