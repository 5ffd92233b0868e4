"""Finds the topics that bad runs have in common, from the words of their requests alone."""

from collections import Counter
from typing import Final, NamedTuple

import numpy as np

from whobroke.ingest.contacts import without_contacts
from whobroke.measure.table import Ints, Mask, Table
from whobroke.monitor.requests import Asked
from whobroke.stats.shift import Comparison, Noise, z_score
from whobroke.text.words import NUMERIC, digest_of_word, split_at, words

TOPIC: Final = "topic"
"""The key of a segment that is a topic. Its value is some words, with `EITHER` between them."""
EITHER: Final = " or "
_MOST_TOPICS: Final = 3
_FEWEST: Final = 5
"""Conversations. A word that fewer have is no topic, and may be one person's name."""
_SMALLEST: Final = 0.1
_LIFT: Final = 1.5
_TOGETHER: Final = 0.6
"""A word helps to name a topic if its runs and the topic's overlap by this share."""
_RATE: Final = Noise(True, 0.0, 1.0, 1.0, 0.0, 0.0)


class Topic(NamedTuple):
    word: str
    """A run is about the topic if its request has this word."""
    name: str
    runs: Mask
    """Without those that an earlier topic has."""


def topics_of(table: Table, bad: Mask, rest: Mask) -> list[Topic]:
    """The clearest first. Each is far commoner among the bad runs than among the rest."""
    asked, found, left = Asked(table), list[Topic](), np.ones(len(table), np.bool_)
    bad, rest = (_one_for_each_conversation(table, side & asked.known) for side in (bad, rest))
    digests, counts = asked.counts(bad)
    digests = digests[(counts >= max(_FEWEST, _SMALLEST * bad.sum())) & ~(digests & NUMERIC).astype(np.bool_)]
    spelling = _spellings(asked, np.flatnonzero(bad))
    digests = digests[np.isin(digests, list(spelling))]
    has, sure = asked.matrix(digests), np.sqrt(2 * np.log(len(digests) + 1)) + 1.5
    while len(digests) and len(found) < _MOST_TOPICS and (bad & left).any() and (rest & left).any():
        (ours, n), (theirs, m) = ((has[:, side & left].mean(axis=1), (side & left).sum()) for side in (bad, rest))
        z = z_score(_RATE, Comparison(theirs, ours - theirs, n, 1, m, 1))
        z *= (ours * n >= max(_FEWEST, _SMALLEST * bad.sum())) & (ours >= _LIFT * theirs)
        if z.max() < sure:
            break
        # Of words that mark the same runs, a long one is likelier to mean something.
        lengths = np.array([min(len(spelling[each]), 7) for each in digests.tolist()])
        ranked = np.argsort(-z * (1 + 0.01 * lengths), kind="stable")
        runs = has[ranked[0]] & left
        overlap = (has & runs)[:, bad].sum(axis=1) / ((has & left) | runs)[:, bad].sum(axis=1)
        named = [spelling[digests[at]] for at in ranked if overlap[at] >= _TOGETHER and z[at] >= 0.8 * z.max()]
        found.append(Topic(named[0], _name(named[:3], asked, np.flatnonzero(runs & bad)), runs))
        left = left & ~runs
    return found


def about(table: Table, value: str) -> Mask:
    """The runs in the segment with this value."""
    digests = np.unique([digest_of_word(word) for word in value.split(EITHER)])
    return np.asarray(Asked(table).matrix(digests).any(axis=0))


def _one_for_each_conversation(table: Table, among: Mask) -> Mask:
    rows, chosen = np.flatnonzero(among), np.zeros(len(table), np.bool_)
    chosen[rows[np.unique(table.clusters(rows), return_index=True)[1]]] = True
    return chosen


def _spellings(asked: Asked, rows: Ints) -> dict[int, str]:
    """Only the start of a request is kept as text, so a word that never comes early cannot be named."""
    texts = (without_contacts(asked.text(row)) for row in rows[-500:].tolist())
    return {digest_of_word(word): word for text in texts for word in words(text)}


def _name(named: list[str], asked: Asked, rows: Ints) -> str:
    """The words in the order in which users most often write them. That also joins those of an unspaced script."""
    phrases = Counter[tuple[str, ...]]()
    for row in rows[-30:].tolist():
        parts = split_at(without_contacts(asked.text(row)), named)
        phrases[tuple(dict.fromkeys(part.lower() for part, is_named in parts if is_named))] += 1
    del phrases[()]
    return " ".join(phrases.most_common(1)[0][0]) if phrases else named[0]
