"""Finds weak signs that a run went wrong at some step. They are no evidence, and only put a guess in order.

The idea is that an error enters with new material, early, and is then carried along by those who only repeat it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import log1p
from operator import attrgetter
from typing import Final

from whobroke.model.path import Step
from whobroke.model.settings import Settings
from whobroke.model.text import listing
from whobroke.signals.findings import language
from whobroke.signals.findings.claims import error_of
from whobroke.signals.findings.language import EMPTY_WORDS, quote
from whobroke.signals.findings.writes import effect

WEIGHTS: Final = {
    "new_material": 0.7,
    "late": -0.6,
    "states_the_task": -2.0,
    "person": -1.5,
    "only_directs": -0.7,
    "coordinates": -1.0,
    "to_itself": -1.0,
    "origin": 1.5,
    "unsourced": 0.5,
    "made_up": 1.5,
    "says_checked": 0.5,
    "its_call_failed": 0.8,
    "blocked": 0.4,
    "reads_result": 0.3,
    "objected_to": 1.0,
    "acts": 1.5,
}
"""Log-odds, set by judgement. benchmarks/attribution.py measures them against weights that are fitted."""
_OUTPUT: Final = re.compile(r"\W{0,4}(?:exit ?(?:code|status)|traceback \(|stdout|stderr|(?:code )?output:)", re.I)
_FAILED: Final = re.compile(r"exit ?(?:code|status)\W{0,3}[1-9]|traceback \(most|^\w*(?:Error|Exception):", re.I | re.M)
_MADE_UP: Final = re.compile(
    r"\b(?:simulat\w+|hypothetical\w*|placeholder"
    r"|(?:dummy|mock|sample|synthetic|fictional|example) (?:data|value|result)\w*"
    r"|(?:let.s|I(?: will|.ll)?|we(?: will|.ll| can)?) (?:assume|guess)|assuming that|educated guess|from memory)\b",
    re.I,
)
_CHECKED: Final = re.compile(r"\b(?:I|we)(?: have|.ve) (?:verified|checked|confirmed|reviewed|found|searched)\b", re.I)
_BLOCKED: Final = re.compile(
    r"\b(?:unable to|could(?: not|n.t) (?:find|access|locate|retrieve)|no results?|not found|access denied|forbidden"
    r"|captcha|(?:do not|don.t) have access|cannot (?:access|browse|find))\b",
    re.I,
)
_OBJECTION: Final = re.compile(
    r"^\W*(?:no\b[,.!]|wait\b|actually\b)|\bthat.?s (?:not|wrong|incorrect)|\b(?:is|are|was) (?:wrong|incorrect)"
    r"|\bnot what I\b|\bI (?:said|meant|asked|didn.t)\b|\bmistake\b",
    re.I,
)
_DIRECTING: Final = re.compile(r"\W*(?:please|let.s|let us|let me|I will|I.ll|we will|we need to|next|can you)\b", re.I)
_ASKING: Final = re.compile(r"\W*(?:\w+, )?(?:please|(?:can|could) you|your task)\b", re.I)
_NAME: Final = re.compile(r"(?<=[a-z,*:] )[A-Z][a-z]{2,}|(?<=\*\*)[A-Z][a-z]{2,}")


@dataclass(slots=True, eq=False)
class Signs:
    step: Step
    values: dict[str, float] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    def note(self, sign: str, value: float = 1.0, reason: str = "") -> None:
        self.values[sign] = value
        if reason:
            self.reasons[sign] = reason


def read_signs(steps: Sequence[Step], settings: Settings) -> list[Signs]:
    """For each step that someone is answerable for."""
    return _Reader(steps, settings).read()


def _specifics(step: Step) -> set[str]:
    prose = language.text(step)
    return {each for each in language.values(prose) if len(each) > 1} | set(_NAME.findall(prose))


def _coordinators(steps: Sequence[Step]) -> set[str]:
    """Agents that mostly hand out work: most of their stretches of talk hold a request to another."""
    asked: dict[str, list[bool]] = {}
    for agent, stretch in groupby((step for step in steps if step.kind == "message"), attrgetter("agent")):
        briefs = (s.handoff.kind == "delegate" if s.handoff else _ASKING.match(language.text(s)) for s in stretch)
        asked.setdefault(agent, []).append(any(briefs))
    return {agent for agent, each in asked.items() if len(asked) > 1 and 2 * sum(each) >= max(len(each), 3)}


class _Reader:
    def __init__(self, steps: Sequence[Step], settings: Settings) -> None:
        self._steps, self._settings = steps, settings
        said = (step for step in steps if step.kind == "message")
        self._machines = {step.agent for step in said if _OUTPUT.match(language.text(step))}
        """Speakers that run code for the others. What they say is a tool's result."""
        self._coordinators = _coordinators(steps)
        self._words: set[str] = set()
        self._known: set[str] = set()
        self._told: set[str] = set()
        """To repeat what another has admitted is to admit nothing."""
        self._asked: set[str] = set()
        self._first: dict[str, Signs] = {}
        self._found: list[Signs] = []
        self._last: Signs | None = None
        self._result = self._any_result = self._task_stated = self._spoke = False
        self._answer: set[str] = set()

    def read(self) -> list[Signs]:
        for step in self._steps:
            if step.kind == "message" and step.agent in self._machines:
                self._take_result(step, self._last, _FAILED.search(language.text(step)) is not None)
            elif step.kind == "message":
                self._message(step)
            elif step.kind == "tool":
                self._tool(step)
            elif step.kind == "request":
                self._request(step)
            elif step.kind == "system":
                self._words |= language.words(step)
            elif step.kind == "model" and step.agent and not self._words:  # No content is recorded.
                self._add(step)
        self._origins()
        return self._found

    def _add(self, step: Step) -> Signs:
        self._found.append(signs := Signs(step))
        signs.note("late", log1p(len(self._found) - 1))
        return signs

    def _new_words(self, step: Step) -> int:
        new = language.words(step) - self._words
        self._words |= new
        return len(new - EMPTY_WORDS)

    def _request(self, step: Step) -> None:
        prose = language.text(step)
        if self._last and (objection := _OBJECTION.search(prose, 0, 400)):
            self._last.note("objected_to", 1, f"{step.agent} objected to it: {quote(prose[objection.start() :], 80)}")
        new = self._new_words(step)
        self._asked |= _specifics(step)
        if self._task_stated:
            signs = self._add(step)
            signs.note("person", 1, "The request itself may have been wrong or unclear here.")
            signs.note("new_material", log1p(new))
        self._task_stated, self._result, self._spoke = True, False, False

    def _tool(self, step: Step) -> None:
        signs = self._add(step)
        if not error_of(step) and effect(step, self._settings):
            signs.note("acts", 1, f"It called {step.name}, which changes things.")
        self._take_result(step, signs, bool(error_of(step)))

    def _take_result(self, step: Step, caller: Signs | None, failed: bool) -> None:
        if caller and failed:
            caller.note(
                "its_call_failed", 1, f"What it ran failed: {quote(error_of(step) or language.text(step)[-200:])}"
            )
        self._known.update(language.values(language.text(step)))
        self._result, self._any_result, self._spoke = not failed, self._any_result or not failed, False

    def _message(self, step: Step) -> None:
        signs, prose, new = self._add(step), language.text(step), self._new_words(step)
        signs.note(
            "new_material", log1p(new), f"It brings in new material: {new:,} words not used before." * (new >= 30)
        )
        specifics = _specifics(step)
        if not self._task_stated and step.number == 0 and step.handoff is None:
            signs.note("states_the_task")
            self._asked |= specifics
        unsourced = [v for v in language.values(prose) if len(v) > 1 and v not in self._known and v not in self._first]
        if len(unsourced := list(dict.fromkeys(each for each in unsourced if each not in self._asked))) >= 2:
            signs.note("unsourced", 1, f"It states figures that no earlier step holds: {listing(unsourced, 4)}.")
        for each in specifics:
            self._first.setdefault(each, signs)
        if self._result:
            signs.note("reads_result", 1, "It is the first reading of a tool's result.")
        if _DIRECTING.match(prose) and "```" not in prose:
            signs.note("only_directs")
        if step.agent in self._coordinators:
            signs.note("coordinates")
        if self._spoke and self._last and self._last.step.agent == step.agent:
            self._last.note("to_itself")
        for sign, pattern, what in (
            ("made_up", _MADE_UP, "It speaks of assumed or made-up data"),
            ("blocked", _BLOCKED, "It reports that it did not get what it needed"),
            ("says_checked", _CHECKED, "It says that it checked, and no tool had given a result"),
        ):
            found = pattern.search(prose)
            if found and found[0].lower() not in self._told and not (sign == "says_checked" and self._any_result):
                self._told.update(each.lower() for each in pattern.findall(prose) if sign == "made_up")
                signs.note(sign, 1, f"{what}: {quote(prose[found.start() :], 80)}")
        self._answer = specifics - self._asked or self._answer
        self._last, self._task_stated, self._result = signs, True, False
        self._spoke = not step.name

    def _origins(self) -> None:
        """Where the particulars of the last answer first entered an agent's words."""
        firsts: dict[Signs, list[str]] = {}
        for each in sorted(self._answer):
            firsts.setdefault(self._first[each], []).append(each)
        for signs, own in firsts.items():
            reason = f"What the last answer says first appears here: {listing(own, 4)}."
            signs.note("origin", len(own) / len(self._answer), reason)
