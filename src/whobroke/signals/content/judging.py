"""Compares a run's exchanges with what their sites usually do."""

from collections import defaultdict
from collections.abc import Callable, Set
from math import inf
from typing import Final

from msgspec import Struct

from whobroke.signals.content.exchanges import REPLACED, UNAVAILABLE, Dialogue, Exchange, Site, Unsupported
from whobroke.signals.content.habits import Habits, broken_links, expectations, fingerprint, fold_of, mostly_in
from whobroke.text.words import NUMERIC

CHOICES: Final = ("unusual_route", "missing_action")
INVENTED_ID: Final = "passed a tool an id that no source holds"
_SELDOM_INVENTED, NOT_ALWAYS_INVENTED = 0.15, 0.6
_SPOILING: Final = ("mismatch", "generic", "unusual_route")
"""After one of these, the agents that follow have been given bad input, and are not judged on what they make of it."""


class Reading(Struct, gc=False):
    exchange: Exchange
    habits: Habits
    flags: dict[str, bool]
    """By signal, for those that apply."""
    cues: Set[int] = frozenset()
    """The words and the marks of values for which something was expected of the output."""
    broken: Set[int] = frozenset()
    """Those for which it did not come."""
    intruders: Set[int] = frozenset()
    """Words of the output that belong to other inputs."""
    slip: str = ""
    slipped_in: "Reading | None" = None
    """The arguments or the result that show the slip."""
    may_be_stuck: bool = False
    """It is `generic` if other inputs have just been given the very same output."""


def read(dialogue: Dialogue, habits_of: Callable[[Site], list[Habits] | None]) -> list[Reading]:
    readings, spoilt_by, turns = [], set[str](), defaultdict[str, _Calls](_Calls)
    for exchange in dialogue.exchanges:
        if not (folds := habits_of(site := exchange.site)):
            continue
        habits, agent = folds[fold_of(dialogue.request, len(folds))], exchange.agent
        readings.append(reading := Reading(exchange, habits, flags := dict[str, bool]()))
        if site.kind == "vote":
            _hold_to_links(reading)
            reading.flags = {"outvoted": flags["mismatch"]} if "mismatch" in flags else {}
            continue
        familiar = habits.is_familiar(exchange)
        if exchange.known:
            flags["debris"] = bool(exchange.debris)
            flags["wording"] = not familiar or has_new_words(exchange, habits)
        if familiar and (exchange.call not in turns[agent].invented if site.kind == "result" else spoilt_by <= {agent}):
            _hold_to_links(reading)
            _judge_content(reading)
        if site.kind == "answer":
            turns.pop(agent, _Calls()).conclude(reading, familiar)
        elif site.kind != "brief":
            turns[agent].add(reading)
        if any(map(flags.get, _SPOILING)) or (site.kind == "result" and flags.get("omission")):
            spoilt_by.add(site.owner)
    return readings


class _Calls:
    """The tool calls of one turn. What an agent does after a tool has let it down is not held against it."""

    def __init__(self) -> None:
        self.invented: set[int] = set()
        self._slips: list[tuple[int, str]] = []
        self._results: dict[int, Reading] = {}
        self._let_down = inf
        self._arguments: Reading | None = None

    def add(self, reading: Reading) -> None:
        exchange, flags = reading.exchange, reading.flags
        self._results[exchange.call] = reading
        if exchange.site.kind == "arguments":
            self._arguments = reading
            self.invented = {each.call for each in unsupported(reading, NOT_ALWAYS_INVENTED) if each.is_id}
            self._slips += [(call, INVENTED_ID) for call in self.invented]
        elif flags.get("generic") and not reading.habits.echoes and len(exchange.own) <= 12:
            self._slips.append((exchange.call, f"had a call to {exchange.site.owner} rejected"))
        elif flags.get("generic") or flags.get("omission"):
            self._let_down = min(self._let_down, exchange.call)
            if self._arguments and self._arguments.flags.get("unsupported"):
                self._arguments.flags["unsupported"] = any(
                    each.call <= self._let_down for each in unsupported(self._arguments)
                )

    def conclude(self, reading: Reading, familiar: bool) -> None:
        exchange, share = reading.exchange, reading.habits.calls_tools
        if share >= 0.1 and exchange.slip != UNAVAILABLE:
            slips = [*self._slips, (exchange.call, exchange.slip)]
            slips += [(-1, "called no tool")] * (familiar and not exchange.tools and share >= 0.75)
            own = [(call, slip) for call, slip in slips if slip and call <= self._let_down]
            call, reading.slip = min(own, default=(-1, ""))
            if call >= 0:
                reading.slipped_in = self._arguments if reading.slip == INVENTED_ID else self._results.get(call)
            reading.flags["slips"] = bool(reading.slip)


def _hold_to_links(reading: Reading) -> None:
    exchange, habits, flags = reading.exchange, reading.habits, reading.flags
    expects = habits.slots or habits.links.by_cue or habits.routes.by_cue or habits.actions.by_cue
    if not expects or habits.is_blank(exchange):
        return
    (links, heard, said), *choices = expectations(exchange, habits)
    (cues, broken), replaced = broken_links(links, heard, said), False
    if exchange.cut:  # Only the words that it took from its input are all known.
        broken = {cue for cue in broken if links.by_cue[cue].partners == (cue,)}
    if broken:
        reading.intruders = {
            word for word in exchange.own & links.causes.keys() if heard.isdisjoint(links.causes[word])
        }
        reading.intruders |= {word for cue in broken for word in links.by_cue[cue].rivals if word in exchange.own}
    for mark in habits.slots.keys() & exchange.slots.keys():
        cues.add(mark)
        if state := exchange.slots[mark]:
            broken.add(mark)
            replaced |= state == REPLACED
    if cues:
        reading.cues, reading.broken, flags["omission"] = cues, broken, bool(broken)
        if exchange.known or exchange.site.kind == "vote":
            flags["mismatch"] = replaced or bool(reading.intruders)
    for signal, choice in zip(CHOICES, choices, strict=True):
        if choice[0].by_cue and (found := broken_links(*choice))[0]:
            flags[signal] = bool(found[1])


def _judge_content(reading: Reading) -> None:
    exchange, habits = reading.exchange, reading.habits
    if not exchange.known:
        return
    if exchange.unsupported is not None:
        reading.flags["unsupported"] = bool(unsupported(reading))
    if exchange.site.kind == "arguments" or not exchange.given:
        return
    if exchange.site.kind == "answer":
        new = new_words(exchange, habits) if reading.flags["wording"] else []
        # In data, a few new words may be just one more field.
        among = exchange.said if exchange.output[:1] in "{[" else exchange.own
        reading.flags["foreign"] = len(new) >= max(6, 0.8 * len(among))
    generic = habits.takes_nothing(exchange)
    if generic and not habits.echoes:
        said, fits = exchange.said, len(reading.broken) < len(reading.cues)
        generic = habits.routine is not None and not mostly_in(
            said, habits.wording | habits.constant if fits else habits.routine
        )
        if habits.varies and not generic:  # A stock output stays one when a footer or a field is added to it.
            forms = said, said.difference(new_words(exchange, habits))
            reading.may_be_stuck = habits.stock.isdisjoint(map(fingerprint, forms))
    reading.flags["generic"] = generic


def unsupported(reading: Reading, most: float = _SELDOM_INVENTED) -> list[Unsupported]:
    """Without the values, and the shapes of value, that the site often states with no source."""
    usual, invented = reading.habits.usual_values, reading.habits.invented
    return [e for e in reading.exchange.unsupported or () if e.value not in usual and invented.get(e.shape, 0) <= most]


def new_words(exchange: Exchange, habits: Habits) -> list[int]:
    return [word for word in exchange.own - habits.wording if not word & NUMERIC]


def has_new_words(exchange: Exchange, habits: Habits) -> bool:
    return not exchange.own <= habits.wording and len(new_words(exchange, habits)) > 0.15 * len(exchange.own)
