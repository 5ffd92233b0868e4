"""Finds a store's runs by what they have in them."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, NamedTuple

from whobroke.live.selection import StoredSelection
from whobroke.measure.facets import marks_of, parties_of, score_terms, term, texts_of, word_term
from whobroke.measure.record import Record
from whobroke.model.clock import LATEST
from whobroke.model.errors import InputError
from whobroke.model.run import Run, Score
from whobroke.signals.builtin.traffic import Requests
from whobroke.store import runs
from whobroke.text.words import normal, words

STATUSES: Final = ("ok", "error", "paused")
PARTIES: Final = ("user", "customer", "conversation")
MOST_READ: Final = 2000
"""A search that has read so many runs without filling its page says how far it came, and can be taken up there."""
_MOST_WORDS: Final = 50
_AROUND: Final = 70
_COMPARE: Final[dict[str, Callable[[float, float], bool]]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_SCORE: Final = re.compile(r"(.*?)(<=|>=|<|>|==?)([^<>=]*)", re.DOTALL)
_SCORE_REMEDY: Final = "Write a name, or a comparison such as `correct = 0`, `quality < 0.5` or `tone = rude`."


class Condition(NamedTuple):
    terms: list[str]
    """The index finds the runs with any of these."""
    holds: Callable[[Record], bool]


class FoundRun(NamedTuple):
    run: Run
    """Without its text."""
    asked: str
    """How its request begins."""
    match: str = ""
    """The words that were searched for, with some text around them."""

    @classmethod
    def of(cls, record: Record) -> "FoundRun":
        return cls(record.run, note[1] if (note := record.notes.get(Requests.name)) else "")


class Found(NamedTuple):
    runs: list[FoundRun]
    next: runs.Cursor | None
    gave_up: bool = False


@dataclass
class Search:
    workflow: str = ""
    status: str = ""
    since: int = 0
    until: int = LATEST
    agents: Sequence[str] = ()
    tool: str = ""
    model: str = ""
    labels: Sequence[str] = ()
    finding: str = ""
    score: str = ""
    signal: str = ""
    user: str = ""
    customer: str = ""
    conversation: str = ""
    text: str = ""

    @cached_property
    def conditions(self) -> list[Condition]:
        """Letter case is ignored."""
        if self.status.lower() not in ("", *STATUSES):
            raise InputError("status", f"{self.status!r:.40} is not a run's status", "Give ok, error or paused.")
        named: list[tuple[str, str, Callable[[Record], Iterable[str]]]] = [
            ("workflow", self.workflow, lambda each: [each.run.workflow_key]),
            ("status", self.status, lambda each: [each.run.status]),
            *(("agent", name, lambda each: [turn.agent for turn in each.run.turns]) for name in self.agents),
            ("tool", self.tool, lambda each: [call.name for call in each.run.calls if call.kind == "tool"]),
            ("model", self.model, lambda each: [call.name for call in each.run.calls if call.kind == "model"]),
            ("finding", self.finding, lambda each: [kind for f in each.run.findings or () for kind in ("any", f.kind)]),
            ("signal", self.signal, marks_of),
            *(
                (kind, getattr(self, kind), lambda each: [value for _, value in parties_of(each.run)])
                for kind in PARTIES
            ),
        ]
        found = [_has(kind, name, names_in) for kind, name, names_in in named if name]
        return [*found, *map(_label, self.labels), *([_score(self.score)] if self.score else [])]

    @cached_property
    def phrases(self) -> list[list[str]]:
        """Words with no space between them, as in `user-1`, must come together. So must those in quotation marks."""
        parts = (quoted or bare for quoted, bare in re.findall(r'["“„]([^"“”]*)["“”]|(\S+)', self.text))
        found = list(filter(None, map(words, parts)))
        if self.text and not 0 < sum(map(len, found)) <= _MOST_WORDS:
            raise InputError(
                "text", f"a search needs from 1 to {_MOST_WORDS} words or numbers", "Other signs are ignored."
            )
        return found

    @property
    def _terms(self) -> list[list[str]]:
        return [*(each.terms for each in self.conditions), *([word_term(w)] for each in self.phrases for w in each)]

    def count(self, selection: StoredSelection) -> int:
        """About how many runs fit. It can be too high, since they are not read."""
        return runs.count_having(selection.store, self._terms, self.since, self.until)

    def page(self, selection: StoredSelection, before: runs.Cursor | None, limit: int) -> Found:
        """The latest first."""
        place, found, read = min(before or (LATEST, ""), (self.until, "")), list[FoundRun](), 0
        while batch := runs.page(selection.store, place, self.since, limit + 1, terms=self._terms):
            fitting = {r.run.id: FoundRun.of(r) for _, r in batch if all(each.holds(r) for each in self.conditions)}
            if self.phrases:
                matches = ((run.id, self._match(run)) for run in replace(selection, only=list(fitting)).source())
                fitting = {
                    name: fitting[name]._replace(match=match) for name, match in matches if match and name in fitting
                }
            for at, record in batch:
                if record.run.id in fitting:
                    if len(found) == limit:
                        return Found(found, place)
                    found.append(fitting[record.run.id])
                place, read = at, read + 1
            if len(batch) <= limit:
                break
            if read >= MOST_READ:
                return Found(found, place, gave_up=True)
        return Found(found, None)

    def _match(self, run: Run) -> str:
        """Empty unless the run has every phrase. Otherwise it is from the text that has most of them."""
        wanted, texts = [f" {' '.join(each)} " for each in self.phrases], texts_of(run)
        spelt = [f" {' '.join(words(text))} " for text in texts]
        if not all(any(phrase in each for each in spelt) for phrase in wanted):
            return ""
        text, plain = max(zip(texts, spelt, strict=True), key=lambda each: sum(phrase in each[1] for phrase in wanted))
        first = next(phrase for phrase in wanted if phrase in plain).split()[0]
        start = max(0, normal(text).find(first) - _AROUND)
        return "…" * bool(start) + text[start : start + 3 * _AROUND] + "…" * (len(text) > start + 3 * _AROUND)


def _has(kind: str, name: str, names_in: Callable[[Record], Iterable[str]]) -> Condition:
    return Condition([term(kind, name)], lambda record: name.casefold() in map(str.casefold, names_in(record)))


def _label(typed: str) -> Condition:
    name, _, value = (part.strip() for part in typed.partition("="))
    if not (name and value):
        raise InputError("label", f"{typed!r:.60} is not a label with its value", "Write it as `region = eu`.")

    def holds(record: Record) -> bool:
        known = (*(run := record.run).labels, *run.attributes, "version", "environment")
        names = (each for each in known if each.casefold() == name.casefold())
        return any((run.label(each) or "").casefold() == value.casefold() for each in names)

    return Condition([term("label", name, value)], holds)


def _score(typed: str) -> Condition:
    def scored(fits: Callable[[Score], bool]) -> Callable[[Record], bool]:
        return lambda record: any(each.name.casefold() == name.casefold() and fits(each) for each in record.run.scores)

    parts = _SCORE.fullmatch(typed)
    name, sign, value = map(str.strip, parts.groups()) if parts else (typed.strip(), "", "")
    if not sign:
        return Condition([term("score", name)], scored(lambda _: True))
    compare = _COMPARE[sign.replace("==", "=")]
    if name and re.fullmatch(r"-?(?:\d+(?:[.,]\d+)?|\.\d+)", value):
        number = float(value.replace(",", "."))
        terms = score_terms(name, compare, number)
        return Condition(terms, scored(lambda each: each.value is not None and compare(each.value, number)))
    if not (name and value and compare is operator.eq):
        raise InputError("score", f"{typed!r:.60} cannot be read", _SCORE_REMEDY)
    return Condition([term("verdict", name, value)], scored(lambda s: (s.label or "").casefold() == value.casefold()))
