"""Gives the terms by which a run can be looked up.

A term is a short digest, so whoever finds runs by it must check them.
"""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Final

from whobroke.measure.attributes import customer_rank
from whobroke.measure.record import Record
from whobroke.model.run import Run
from whobroke.signals.declaration import Signal, declared, is_tail
from whobroke.text.words import digest_of_word, texts_in, words

_LADDER: Final = (*(tenths / 10 for tenths in range(11)), *range(2, 11), 25, 50, 75, 100)
"""A score is filed under one of these values, or under the gap between two."""
_MOST_TEXT: Final = 2_000_000
"""Characters of one run whose words can be searched for."""


@lru_cache(maxsize=8192)
def term(kind: str, name: str = "", value: str = "") -> str:
    return format(zlib.crc32(f"{kind}\0{name}\0{value}".casefold().encode(errors="replace")), "x")


def texts_of(run: Run) -> list[str]:
    """What was said in a run's steps, each text once. The prompts that were sent to models are not among them."""
    parts = [run.input, run.output, run.error]
    parts += [part for turn in run.turns for part in (turn.input, turn.output, turn.error)]
    parts += [part for c in run.calls for part in (c.arguments, c.result, c.error, c.reply and c.reply.text)]
    texts, left = [], _MOST_TEXT
    for text in dict.fromkeys(texts_in([part for part in (*parts, *(h.payload for h in run.handoffs)) if part])):
        texts.append(text[:left])
        if (left := left - len(text)) <= 0:
            break
    return texts


def word_term(word: str) -> str:
    return f"w{digest_of_word(word):x}"


def parties_of(run: Run) -> Iterator[tuple[str, str]]:
    """Whom the run was for: its "user" and its "customer", by any attribute that names one, and its "conversation"."""
    for name, value in (*run.attributes.items(), *run.labels.items()):
        if rank := customer_rank(name):
            yield "user" if rank == 1 else "customer", value
    if run.conversation:
        yield "conversation", run.conversation


def can_mark(signal: Signal) -> bool:
    """Whether it says of a single run that it is bad, with no baseline to learn from."""
    plain = not (signal.learner or signal.hidden or is_tail(signal.name))
    return plain and signal.unit == "share" and signal.worse == "higher"


def marks_of(record: Record) -> set[str]:
    """The names of such signals that say so of this run."""
    found = map(declared, {key[0] for key, value in record.values.items() if value})
    return {signal.name for signal in found if can_mark(signal)}


def terms_of(record: Record) -> str:
    """Call it while the run still has its text."""
    run = record.run
    found = {term("workflow", run.workflow_key), term("status", run.status)}
    found.update([term("agent", turn.agent) for turn in run.turns], [term(call.kind, call.name) for call in run.calls])
    found.update(map(word_term, set(words("\n".join(texts_of(run))))))
    found.update([term(*party) for party in parties_of(run)], [term("signal", name) for name in marks_of(record)])
    for name in (*run.labels, *run.attributes, "version", "environment"):
        if value := run.label(name):
            found.add(term("label", name, value))
    for finding in run.findings or ():
        found.update((term("finding", finding.kind), term("finding", "any")))
    for score in run.scores:
        found.add(term("score", score.name))
        if score.by:
            found.add(term("labelled", score.name))
        if score.label:
            found.add(term("verdict", score.name, score.label))
        if score.value is not None:
            found.add(term("score", score.name, str(_rung(score.value))))
    return " ".join(found)


def score_terms(name: str, compare: Callable[[float, float], bool], value: float) -> list[str]:
    """Every run with a score that compares so with the value has one of these."""
    own = _rung(value)
    rungs = (rung for rung in range(2 * len(_LADDER) + 1) if compare(rung, own) or (rung == own and not own % 2))
    return [term("score", name, str(rung)) for rung in rungs]


def _rung(value: float) -> int:
    """Odd on a value of the ladder, and even between two."""
    return bisect_left(_LADDER, value) + bisect_right(_LADDER, value)
