"""Finds values that were lost or changed between where they came in and where they were used."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Final

from whobroke.model.findings import Finding
from whobroke.model.path import Path, Step
from whobroke.model.settings import Settings
from whobroke.signals.builtin.carrying import planted_facts
from whobroke.signals.findings import language
from whobroke.signals.findings.language import digits, flat, numbers, quote, values, vocabulary

_ASKING: Final = vocabulary("provide provided share tell what which missing need send confirm give given specify")
_WANTED: Final = vocabulary("id number code reference date amount")
_ASKS: Final = re.compile(
    r"(?:\b(?:please|you) (?:provide|share|tell \w+|send(?: me| us)?|give \w+|specify)|\bwhat(?: is|.s)"
    r"|\bneed|\bmissing|\bno)(?: (?:me|us|with|the|your|an?|full|exact)\b){0,4}"
    r" (\w{3,20})[ _-](?:id|number|code|reference|date|amount)\b",
    re.IGNORECASE,
)
_AGAIN: Final = re.compile(
    r"\b(?:another|other|different|again|correct|valid|double|not found|couldn.t|could not)", re.I
)
_DATE: Final = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{2,4}")
_PRICE: Final = re.compile(r"(?:[$€£] ?|(?:amount|price|total|usd)\w{0,20}: )(\d[\d,.]{0,20})", re.IGNORECASE)
_MOST_VALUES: Final = 100


def lost_context(path: Path, settings: Settings) -> Iterable[Finding]:
    found = list(_dropped_facts(path, settings)) if path.run.facts or settings.facts else []
    used = language.said(path)
    return found if _WANTED.isdisjoint(used) or _ASKING.isdisjoint(used) else [*found, *_asked_for(path)]


def _received(step: Step) -> str:
    return flat(step.handoff.payload) if step.handoff else language.text(step)


def _dropped_facts(path: Path, settings: Settings) -> Iterator[Finding]:
    for name, value in planted_facts(path.run, settings).items():
        hops = settings.facts[name].hops if name in settings.facts else None
        passes = [s for s in path.messages if s.handoff and s.handoff.kind != "return"][:hops]
        for step in (each for each in passes if each.handoff and each.handoff.payload is not None):
            if value in repr(path.run.turns[step.turn].input) and value not in _received(step):
                text = f"{step.agent} was given {name} {value}, and left it out of what it handed to {step.name}."
                yield Finding("lost_context", (step.agent, step.name), (step.number,), step.number, text)
                break


def _asked_for(path: Path) -> Iterator[Finding]:
    """An agent asks for something that a person had already stated."""
    stated: dict[str, tuple[Step, str]] = {}
    handed: dict[str, Step] = {}
    used: set[str] = set()
    for step in path.steps:
        if step.kind == "request":
            for noun, value in _named_values(language.text(step)):
                stated[noun] = step, value
        elif step.kind == "tool":
            used.update(values(flat(step.arguments)))
        elif step.kind == "message":
            prose = language.text(step)
            asked = _ASKS.search(prose) if stated and not _AGAIN.search(prose) else None
            source, value = stated.pop(asked[1].lower(), (None, "")) if asked else (None, "")
            if asked and source and value not in used and value not in prose:
                last = None if path.is_transcript else handed.get(step.agent)
                text = f"{step.agent} asked for what step {source.number} had stated ({value}): {quote(asked[0])}."
                if last and last.content is not None and value not in _received(last):
                    text += f" {last.agent} had left it out of the hand-off."
                    agents = last.agent, step.agent
                    yield Finding("lost_context", agents, numbers([source, last, step]), last.number, text)
                elif step.agent:
                    yield Finding("lost_context", (step.agent,), numbers([source, step]), step.number, text)
            if step.name and not (step.handoff and step.handoff.kind == "return"):
                handed[step.name] = step


def _named_values(prose: str) -> Iterator[tuple[str, str]]:
    """As in "order A-1042", "zip code is 19122" and `order_id: 7731`."""
    pattern = r"\b([a-z]{3,20})(?:[ _-](?:id|number|no\.?|code|reference|date|amount))?(?: is|:)? [#$]?(\S{3,40})"
    for found in re.finditer(f"(?={pattern})", prose, re.IGNORECASE):
        if (value := values(found[2])) and len(value[0]) >= 4:
            yield found[1].lower(), value[0]


def changed_values(path: Path, _: Settings) -> Iterable[Finding]:
    """A value that no step had held, where a nearly equal one that the agent was given has gone."""
    seen = [turn.input and digits(turn.input) for turn in path.run.turns]
    suspects = []
    for step in (*path.tools, *path.messages):
        own = step.content if step.kind == "message" else step.arguments
        if own is not None and step.turn >= 0 and (before := seen[step.turn]):
            after = digits(own)
            if _may_have_slipped(before - after, after - before):
                suspects.append((step, own))
    return _changed(path, sorted(suspects, key=lambda pair: pair[0].number)) if suspects else ()


def _may_have_slipped(gone: set[bytes], new: set[bytes]) -> bool:
    """A slip leaves a stretch of digits with all of them, or a long one with all but one."""
    if len(gone) * len(new) > _MOST_VALUES:
        return True
    for old in gone:
        for one in new:
            if len(old) > 3 and abs(len(one) - len(old)) < 2 and len(old.translate(None, one)) < 2:
                return True
            if not (old.translate(None, one + b"0") or one.translate(None, old + b"0")):
                return True
    return False


def _changed(path: Path, suspects: list[tuple[Step, Any]]) -> Iterator[Finding]:
    origins, given = None, dict[int, list[str]]()
    for step, own in suspects:
        if step.turn not in given:
            given[step.turn] = _some_values(path.run.turns[step.turn].input)
        had, now = given[step.turn], dict.fromkeys(values(prose := flat(own)))
        gone = [value for value in had if value not in now]
        for new in [value for value in now if len(value) > 1 and value not in had][:_MOST_VALUES]:
            if old := next((each for each in gone if _is_slip(each, new, prose)), None):
                origins = origins or _Origins(path)
                if origins.is_first(new, step) and origins.is_whole(step) and not origins.was_used(old, step):
                    where = f"called {step.name} with" if step.kind == "tool" else "passed on"
                    text = f"{step.agent} was given {old} and {where} {new}, which no earlier step holds."
                    evidence = numbers([origins.first.get(old, step), step])
                    yield Finding("changed_value", (step.agent,), evidence, step.number, text)
                    break


def _some_values(payload: Any) -> list[str]:
    return [value for value in dict.fromkeys(values(flat(payload))) if len(value) > 1][:_MOST_VALUES]


def _is_slip(old: str, new: str, prose: str) -> bool:
    """An id with one character wrong, or an amount with its digits swapped or its point moved.

    Other changes to an amount or a date may well be the agent's work.
    """
    if abs(len(old) - len(new)) > 2 or _DATE.match(old):
        return False
    if old.replace(".", "").isdecimal() and (len(old) < 6 or "." in old):
        ours, theirs = (each.replace(".", "").strip("0") for each in (old, new))
        alike = len(ours) > 1 and (ours == theirs or (len(old) > 2 and _swapped(old, new)))
        return alike and new in values(" ".join(_PRICE.findall(prose)))
    if len(old) < 5 or (old[:2] != new[:2] and old[-2:] != new[-2:]):
        return False
    if sum(map(str.isdecimal, old)) < 3 or old.lower() == new.lower():
        return False
    if len(old) == len(new):
        differing = [(a, b) for a, b in zip(old, new, strict=True) if a != b]
        return (len(differing) == 1 and "".join(differing[0]).isdecimal()) or _swapped(old, new)
    short, long = sorted((old, new), key=len)
    return any(long[:at] + long[at + 1 :] == short for at in range(len(long)) if long[at].isdecimal())


def _swapped(old: str, new: str) -> bool:
    return any(old[:at] + old[at + 1] + old[at] + old[at + 2 :] == new for at in range(len(old) - 1))


class _Origins:
    def __init__(self, path: Path) -> None:
        self.first: dict[str, Step] = {}
        self._used: dict[tuple[int, str], int] = {}
        self._blind: dict[int, int] = {}
        for step in path.steps:
            sent = values(flat(step.arguments))
            for value in (*sent, *values(language.text(step))):
                self.first.setdefault(value, step)
            for value in sent:
                self._used.setdefault((step.turn, value), step.number)
            if step.kind == "tool" and step.content is None and not step.error:
                self._blind.setdefault(step.turn, step.number)

    def is_first(self, value: str, step: Step) -> bool:
        return self.first.get(value) is step

    def is_whole(self, step: Step) -> bool:
        """Whether all that the agent had seen is recorded."""
        return self._blind.get(step.turn, step.number) >= step.number

    def was_used(self, value: str, step: Step) -> bool:
        """An agent that called with the right value, and then with its neighbour, is going through a list."""
        return step.kind == "tool" and self._used.get((step.turn, value), step.number) < step.number
