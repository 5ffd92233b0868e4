"""Finds loops between agents, and one agent's repeated tool calls."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Final

from whobroke.model.findings import Finding
from whobroke.model.path import Path, Step
from whobroke.model.settings import Settings
from whobroke.model.text import listing, plural, same_data
from whobroke.signals.findings import language
from whobroke.signals.findings.language import EMPTY_WORDS, numbers, quote
from whobroke.signals.findings.writes import effect
from whobroke.text.words import words

_ROUNDS: Final = 3
_BLIND_ROUNDS: Final = 6
"""Where neither words nor tokens are recorded, a revision cannot be told from a loop, so it takes more."""
_SHORT: Final = 60
_FEW_NEW: Final = 8
_DRAFT: Final = 12
_FEW_TOKENS: Final = 100
_SAME_CALLS: Final = 3
_PASSING_ON: Final = re.compile(
    r"\bnot (?:my|mine|our|ours|for (?:me|us)|something (?:i|we)|an? [\w -]{1,30}(?:issue|matter|problem|question))\b"
    r"|\b(?:outside|beyond|out of) (?:my|our|scope)|\bbelongs? (?:to|with)\b|\b(?:back|over) to\b|\bone for\b"
    r"|\b(?:take|handle|own) (?:this|it|over)\b|\b(?:can.?t|cannot|unable to) (?:help|handle|proceed|continue|do)\b"
    r"|\b(?:transferr|forward|redirect|reassign|rerout)(?:ing|ed)\b|\bclarif|\bneed more (?:info|detail|context)"
    r"|\b(?:on|from) (?:my|our|your) (?:side|end)\b",
    re.IGNORECASE,
)
_INCIDENTAL: Final = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.]+|\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b")


def loops(path: Path, _: Settings) -> Iterable[Finding]:
    return _Stretches(path).loops() if len(path.messages) >= 2 * _ROUNDS - 1 else ()


class _Stretches:
    """A stretch lasts while no tool gives anything new, and each message only repeats or passes the work on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._names = {step.agent: frozenset(language.name_parts(step.agent)) - {"agent"} for step in path.messages}
        self._seen: set[str] = set()
        self._pairs: set[tuple[str, str]] = set()
        self._lengths: dict[str, int] = {}
        self._results: set[tuple[str, str]] = set()
        self._written: Counter[int] = Counter()

    def loops(self) -> Iterator[Finding]:
        stretch: list[Step] = []
        before: list[Step] = []
        for step in self._path.steps:
            if step.kind == "model" and step.call and step.call.usage:
                self._written[step.turn] = max(self._written[step.turn], step.call.usage.output or 0)
            elif self._is_progress(step):
                yield from self._judged(before, stretch)
                before, stretch = [*before, *stretch, step][-8:] if step.kind == "message" else [], []
            elif step.kind == "message" and step.name:
                stretch.append(step)
        yield from self._judged(before, stretch)

    def _is_progress(self, step: Step) -> bool:
        if step.kind == "tool":
            if step.error or _is_echo(step):
                return False
            key = step.name, same_data(step.arguments if step.content is None else step.content)
            known = key in self._results and key[1] != "null"
            self._results.add(key)
            return not known
        if step.kind != "message":
            self._seen |= language.words(step)
            return step.kind in ("request", "failure")
        if step.content is None:
            return self._written[step.turn] >= _FEW_TOKENS
        prose, used = language.text(step), language.words(step)
        new, length, last = used - self._seen - EMPTY_WORDS, len(prose), self._lengths.get(step.agent, 0)
        self._seen |= used
        self._lengths[step.agent], short = length, len(used) <= _SHORT and length <= 8 * _SHORT
        pairs = set(pairwise(words(prose)))
        rewritten = len(pairs) >= _DRAFT and len(pairs - self._pairs) > len(pairs) / 2
        self._pairs |= pairs
        if not new:  # A draft that was only rearranged, or only cut, has been worked on too.
            cut = not short and last > 0 and not 0.9 < length / last < 1.1
            return cut or (rewritten and not _PASSING_ON.search(prose))
        if not short or len(new) > _FEW_NEW or any(len(word) > 2 and not word.isalpha() for word in new):
            return True
        peers = (self._names.get(step.name), self._names[step.agent], *list(self._names.values())[:12])
        return not (_PASSING_ON.search(prose) or (type(step.content) is str and _names_other(used, step, peers)))

    def _judged(self, before: list[Step], stretch: list[Step]) -> Iterator[Finding]:
        """The round before the stretch counts too, since words are new the first time that they are said."""
        if len(stretch) < 2 * (_ROUNDS - 1) - 1:
            return
        edges = {(step.agent, step.name) for step in stretch}
        lead: list[Step] = []
        for step in reversed(before):
            if (step.agent, step.name) not in edges or any(each.agent == step.agent for each in lead):
                break
            lead.insert(0, step)
        passes, rounds, waiting = [*lead, *stretch], Counter[tuple[str, str]](), dict[str, set[str]]()
        for step in passes:  # To send several at once is one round: an agent must have heard back in between.
            rounds[step.agent, step.name] += step.name not in waiting.setdefault(step.agent, set())
            waiting[step.agent].add(step.name)
            waiting.pop(step.name, None)
        most = max(rounds.values())
        blind = all(step.content is None and not self._written[step.turn] for step in stretch)
        unwinding = all(step.handoff and step.handoff.kind == "return" for step in stretch)  # Nested spans, closing.
        if unwinding or most < (_BLIND_ROUNDS if blind else _ROUNDS):
            return
        passes = [step for step in passes if rounds[step.agent, step.name] >= _ROUNDS - 1]
        callers = {step.agent for step in passes if step.handoff and step.handoff.kind == "delegate"}
        agents = list(dict.fromkeys(name for step in passes for name in (step.agent, step.name)))
        agents = workers if len(workers := [each for each in agents if each not in callers]) > 1 else agents
        shown = "what they said is not recorded" if passes[-1].content is None else "nothing new came of it"
        text = f"{listing(agents)} passed the work round {most} times, and {shown}."
        ending = "" if passes[-1].content is None else f" The last was {quote(language.text(passes[-1]), 100)}"
        at = next(step for step in passes if step.agent in agents)
        yield Finding("loop", tuple(agents), numbers(passes), at.number, text + ending)


def _names_other(used: frozenset[str], step: Step, names: Iterable[frozenset[str] | None]) -> bool:
    """As in "this is for billing". A message that only addresses its receiver does not count."""
    opening = set(words(language.text(step)[:40])[:2])
    return any(name and name <= used and not name & opening for name in names)


def _is_echo(step: Step) -> bool:
    """A tool that only hands back its argument, as some frameworks have for an agent's answer."""
    given = step.arguments
    return step.content is not None and step.content in (given.values() if type(given) is dict else (given,))


def thrash(path: Path, settings: Settings) -> Iterable[Finding]:
    tools = path.tools
    repeated = len(tools) > 1 and len({(step.agent, step.name) for step in tools}) < len(tools)
    return _thrash(path, settings) if repeated else ()


def _thrash(path: Path, settings: Settings) -> Iterator[Finding]:
    """A result that changes is polling or paging. A write or a person's words in between are reason to look again."""
    series: dict[tuple[str, str, str], list[Step]] = {}
    ended, turns = list[list[Step]](), path.run.turns
    epoch, epochs = 0, dict[tuple[str, str, str], int]()
    for step in path.steps:
        epoch += step.kind == "request"
        if step.kind != "tool" or step.arguments is None or step.error or _is_echo(step):
            continue
        key, acts = (step.agent, step.name, same_data(step.arguments)), bool(effect(step, settings))
        if calls := series.get(key):
            last = calls[-1]
            if last.turn != step.turn and min(last.turn, step.turn) >= 0 and turns[last.turn].end > step.time:
                continue  # Two workers of one name, side by side.
            if not acts and _result(last) != _result(step):
                calls.clear()
            elif epochs[key] != epoch:
                ended.append(series.pop(key))
        series.setdefault(key, []).append(step)
        epochs[key] = epoch = epoch + acts
    by_agent: dict[str, list[list[Step]]] = {}
    for calls in (*ended, *series.values()):
        if len(calls) >= _SAME_CALLS or (len(calls) > 1 and effect(calls[0], settings)):
            by_agent.setdefault(calls[0].agent, []).append(calls)
    for agent, repeated in by_agent.items():
        calls = max(repeated, key=lambda each: (bool(effect(each[0], settings)), len(each), -each[0].number))
        given = language.flat(calls[0].arguments)
        text = f"{agent or 'The run'} called {calls[0].name} {len(calls):,} times with "
        text += quote(given, 100) if given else "no arguments"
        text += ", and that tool changes things." if effect(calls[0], settings) else "."
        text += f" It repeated {plural(len(repeated) - 1, 'other call')} too." * (len(repeated) > 1)
        yield Finding("thrash", (agent,) * bool(agent), numbers(calls), calls[1].number, text)


def _result(step: Step) -> str:
    return _INCIDENTAL.sub("", same_data(step.content))
