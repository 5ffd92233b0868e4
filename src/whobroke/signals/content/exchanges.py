"""Reads a run as exchanges, each of which is one input with the output that it brought.

This is all that is kept of what was said.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, Final, Literal, NamedTuple

import msgspec
from msgspec import Struct

from whobroke.model.compression import compress, decompress
from whobroke.model.names import is_unavailable
from whobroke.model.packing import pack
from whobroke.model.run import Call
from whobroke.signals.content.conclusions import conclusion_of, disagrees
from whobroke.signals.content.texts import FOUND, Text, Texts, keeps_content
from whobroke.signals.payloads import is_error_text
from whobroke.signals.views import RunView, TurnView
from whobroke.text.debris import debris_in, is_stuck
from whobroke.text.values import Value, can_be_worked_out
from whobroke.text.words import NUMERIC, digest_of_word, words

KEPT, LOST, REPLACED = range(3)
"""What became of a value of the input: it is in the output, it is not, or another of its shape is."""
FAILED, UNAVAILABLE = "failed", "unavailable"
"""How a turn ended in an error. The second is no slip of the agent's: something that it calls did not answer."""
AGREES: Final = digest_of_word("(conclusion)")
_PASSED_ON: Final = digest_of_word("(the sender's words)")
_MOST_EXCHANGES: Final = 48
_MOST_OF_A_SITE: Final = 3
_MOST_CALLS: Final = 12
_MOST_VALUES: Final = 16
_MOST_FIELDS: Final = 8
_INPUT_WORDS, _RESULT_WORDS, _OUTPUT_WORDS, _VOTE_WORDS = 128, 64, 160, 60
_NONE: Final = frozenset[int]()


class Site(NamedTuple):
    """A place in a workflow where the same kind of input brings the same kind of output."""

    kind: Literal["answer", "arguments", "result", "brief", "vote"]
    owner: str
    """The tool for a result, and otherwise the agent."""
    receiver: str = ""
    """Of a brief, which is what an agent hands on."""
    later: bool = False
    """It is not the agent's first turn in the run."""

    @property
    def name(self) -> str:
        return f"{self.kind}{'+' * self.later} {self.owner}{f'@{self.receiver}' if self.receiver else ''}"


class Unsupported(NamedTuple):
    """A value that no source holds."""

    shape: int
    value: int
    is_id: bool
    call: int
    """In arguments, the place of their call among those of the turn."""


class Exchange(Struct, array_like=True, gc=False):
    """Words are kept as their digests."""

    site: Site
    agent: str
    """Whose turn it was."""
    setup: int
    """A digest of the versions and the model that were in use."""
    given: frozenset[int] = _NONE
    found: frozenset[int] = _NONE
    """The words that tools and delegates returned during the turn."""
    taken: frozenset[int] = _NONE
    """The output's words that are also in what it was given or found."""
    own: frozenset[int] = _NONE
    """Its other words."""
    known: bool = False
    """Whether the output is recorded."""
    cut: bool = False
    """Whether it has more words than are kept."""
    slots: dict[int, int] = {}
    """What became of the input's values, by the marks that they are known by, such as their shape or their field."""
    shapes: frozenset[int] = _NONE
    """Those of the output's values."""
    unsupported: list[Unsupported] | None = None
    """None if one of its sources is not recorded."""
    debris: str = ""
    routes: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    slip: str = ""
    """One that is plain without a baseline."""
    call: int = -1
    """The place among the turn's calls of the one that gave this result, or that was the slip."""
    input: str = ""
    output: str = ""
    """The start and the end of each, to be shown as evidence."""

    @property
    def said(self) -> frozenset[int]:
        return self.taken | self.own

    @property
    def failed(self) -> bool:
        return self.slip in (FAILED, UNAVAILABLE)


class Dialogue(Struct, array_like=True, gc=False):
    request: int
    """A digest of what was asked."""
    exchanges: list[Exchange]
    """In the order in which they ended."""


class _Place(Struct, array_like=True, gc=False):
    site: Site


class _Outline(Struct, array_like=True, gc=False):
    request: int
    exchanges: list[msgspec.Raw]


_decode: Final = msgspec.msgpack.Decoder(Dialogue).decode
_outline: Final = msgspec.msgpack.Decoder(_Outline).decode
_place: Final = msgspec.msgpack.Decoder(_Place).decode
_exchange: Final = msgspec.msgpack.Decoder(Exchange).decode


def sites_in(note: bytes) -> list[Site]:
    return [_place(each).site for each in _outline(decompress(note)).exchanges]


def exchange_in(note: bytes, place: int) -> tuple[Exchange, int]:
    """One exchange, with the run's request. This is quicker than `dialogue_in`."""
    outline = _outline(decompress(note))
    return _exchange(outline.exchanges[place]), outline.request


def dialogue_in(note: bytes) -> Dialogue:
    return _decode(decompress(note))


def note_of(whole: RunView) -> bytes | None:
    if not (keeps_content(whole) and (exchanges := _Reader(whole).read())):
        return None
    request = digest_of_word(asked.excerpt() if (asked := Texts.request(whole)) else whole.run.id)
    return compress(pack(Dialogue(request, exchanges)))


class _Reader:
    def __init__(self, whole: RunView) -> None:
        self._whole, self._texts = whole, Texts.of(whole)
        self._found: list[tuple[int, Exchange]] = []
        self._counts: dict[Site, int] = {}
        self._calls = 0

    def read(self) -> list[Exchange]:
        turns = self._whole.turns[: 2 * _MOST_EXCHANGES]
        for turn in (each for each in turns if len(self._found) < _MOST_EXCHANGES):
            self._read_turn(turn)
        self._read_votes(turns)
        return [exchange for _, exchange in sorted(self._found, key=lambda each: each[0])]

    def _add(self, site: Site, turn: TurnView, end: int) -> Exchange | None:
        count = self._counts[site] = self._counts.get(site, 0) + 1
        if count > _MOST_OF_A_SITE:
            return None
        if (setup := turn.memo.get(_Reader)) is None:
            model = next((call.name for call in turn.calls if call.kind == "model"), "")
            names = f"{self._whole.run.version} {turn.turn.setup and turn.turn.setup.version} {model}"
            setup = turn.memo[_Reader] = digest_of_word(names)
        self._found.append((end, made := Exchange(site, turn.agent, setup)))
        return made

    def _read_turn(self, turn: TurnView) -> None:
        texts, later = self._texts, not turn.first
        calls = [call for call in turn.calls if call.kind == "tool" and not call.inferred]
        given = texts[turn.input] if turn.agent and turn.input is not None else None
        first = calls[: 4 * _MOST_CALLS]
        asking = [call for call in first if call.arguments is not None]
        if given and asking and (made := self._add(Site("arguments", turn.agent, "", later), turn, asking[0].start)):
            self._compare(made, given, texts[[call.arguments for call in asking]])
            self._trace(made, turn, [(texts[call.arguments], call.start) for call in first], calls)
        for place, call in enumerate(calls):
            if call.error is None and call.arguments is not None and call.result is not None:
                self._read_call(call, place, turn)
        if not given:
            return
        delegates = [each.receiver for each in turn.sent if each.handoff.kind == "delegate"]
        results = [call.result for call in calls] + [each.output for each in delegates]
        output = None if turn.error or turn.output is None else texts[_own_part(turn.input, turn.output)]
        if made := self._add(Site("answer", turn.agent, "", later), turn, turn.turn.end):
            made.routes = tuple(dict.fromkeys(each.receiver.agent for each in turn.sent))[:_MOST_FIELDS]
            made.tools = tuple(dict.fromkeys(call.name for call in calls))[:_MOST_CALLS]
            made.slip, made.call = _slip(turn, calls)
            made.given, made.input = given.digests(_INPUT_WORDS), given.excerpt()
            failed = {call.name: call.error for call in calls}
            if output and not any(failed.values()):  # An agent whose tool is down has good reason not to answer.
                self._compare(made, given, output, [texts[each] for each in results[-_MOST_CALLS:] if each is not None])
                self._trace(made, turn, [(output, turn.turn.end)], calls)
        for each in turn.sent[:_MOST_FIELDS]:
            site, start = (
                Site("brief", turn.agent, each.receiver.agent, not each.receiver.first),
                each.receiver.turn.start,
            )
            if each.payload is None or each.receiver.agent == turn.agent:
                continue
            if each.handoff.kind == "delegate" and (made := self._add(site, turn, start)):
                self._compare(made, given, texts[each.payload])
                self._trace(made, turn, [(texts[each.payload], start)], calls)
            elif each.handoff.kind == "pass" and output and (made := self._add(site, turn, turn.turn.end)):
                _pass_on(made, output, texts[each.payload])

    def _read_call(self, call: Call, place: int, turn: TurnView) -> None:
        if self._calls < _MOST_CALLS and (made := self._add(Site("result", call.name), turn, call.end)):
            self._calls, made.call = self._calls + 1, place
            self._compare(made, self._texts[call.arguments], self._texts[call.result])

    def _compare(self, made: Exchange, given: Text, output: Text, results: Iterable[Text] = ()) -> None:
        heard, results = given.all, list(results)
        made.given, made.input, made.known = given.digests(_INPUT_WORDS), given.excerpt(), True
        made.slots = slots_of(given, output, results)
        if results:
            made.found = _NONE.union(*(each.digests(_RESULT_WORDS) for each in results[-2:])) - made.given
            made.input += f" → {results[-1].excerpt()}"
            taken = _NONE.union(output.all & heard, *(output.all & each.all for each in results))
        else:
            taken = output.all & heard
        made.taken, made.own = taken, output.all - taken
        if len(output.all) > _OUTPUT_WORDS:
            made.cut, kept = True, output.digests(_OUTPUT_WORDS)
            made.taken, made.own = taken & (made.given | made.found | kept), made.own & kept
        is_prose = type(output.payload) is str and output.raw[:1] not in "[{"
        for each in debris_in(output.raw[:4000], is_prose=is_prose):
            if not any(each in source.raw for source in (given, *results)):
                made.debris = each
        if is_prose and is_stuck(output.in_order) and not any(is_stuck(each.in_order) for each in (given, *results)):
            made.debris = output.raw[-40:]
        made.output = output.excerpt(made.debris)

    def _trace(self, made: Exchange, turn: TurnView, outputs: list[tuple[Text, int]], calls: list[Call]) -> None:
        """Looks for each value of the outputs in what the agent had seen by the time given with it."""
        if any(call.result is None and call.error is None and call.end <= outputs[-1][1] for call in calls):
            return
        shapes, made.unsupported = set[str](), []
        for place, (output, time) in enumerate(outputs):
            if not (values := [each for each in output.values if len(each.text) > 1]):
                continue
            shapes.update([each.shape for each in values])
            for value in unsupported(values, self._sources(turn, time)):
                if not made.unsupported and value.text not in made.output:
                    made.output = output.excerpt(value.text)
                is_id = value.kind in ("id", "address") or (len(value.text) > 4 and value.text.isdecimal())
                made.unsupported.append(
                    Unsupported(digest_of_word(value.shape), digest_of_word(value.text), is_id, place)
                )
        made.shapes, made.unsupported = frozenset(map(digest_of_word, shapes)), made.unsupported[:_MOST_VALUES]

    def _sources(self, turn: TurnView, time: int) -> Iterator[Text]:
        """The likeliest first. All that came before counts, since an agent may see more than its recorded input."""
        whole, texts = self._whole, self._texts
        yield texts[turn.input]
        own = (call.result or call.error for call in reversed(turn.calls) if call.kind == "tool" and call.end <= time)
        others = (each.output for each in reversed(whole.turns) if each.turn.end <= time and each is not turn)
        results = (call.result for call in reversed(whole.run.calls) if call.end <= time)
        prompt = turn.turn.setup.prompt if turn.turn.setup else None
        for part in (own, (whole.input, prompt), others, results):
            for each in islice(filter(None, part), 4 * _MOST_CALLS):
                yield texts.prompt(each) if prompt and each is prompt else texts[each]

    def _read_votes(self, turns: list[TurnView]) -> None:
        """Agents that were given the very same input may be answering the same question."""
        panels: dict[int, list[TurnView]] = {}
        for turn in turns:
            if turn.agent and turn.first and turn.input and turn.output and not turn.error:
                panels.setdefault(id(self._texts[turn.input]), []).append(turn)
        for panel in (each[:_MOST_FIELDS] for each in panels.values() if _are_voters(each)):
            outputs = [self._texts[turn.output] for turn in panel]
            asked = self._texts[panel[0].input]
            conclusions = [conclusion_of(each, asked) for each in outputs]
            for at, turn in enumerate(panel):
                if made := self._add(Site("vote", turn.agent), turn, max(each.turn.end for each in panel)):
                    others = outputs[:at] + outputs[at + 1 :]
                    if (differs := disagrees(conclusions, at)) is not None:
                        made.slots = {AGREES: REPLACED if differs else KEPT}
                    elif max(len(each.all) for each in outputs) <= _VOTE_WORDS:
                        made.given = others[0].all.intersection(*(each.all for each in others[1:])) - asked.all
                        made.own, made.known = outputs[at].all - asked.all, True
                    made.input, made.output = others[-1].excerpt(), outputs[at].excerpt()


def _are_voters(turns: list[TurnView]) -> bool:
    """A router and the specialist that it picks get the same input too, but have different jobs."""
    return len(turns) > 2 or (len(turns) == 2 and all(each.receiver is not turns[1] for each in turns[0].sent))


def unsupported(values: list[Value], sources: Iterable[Text]) -> list[Value]:
    """Those that no source holds, and that cannot be worked out from the others and from the first sources."""
    left, first = values, list[Text]()
    for source in sources:
        first.append(source)
        if not (left := [value for value in left if not source.holds(value)]):
            return []
    stated = [each.amount for source in first[:2] for each in source.values]
    amounts, found = [each.amount for each in values if each not in left], []
    for value in left:
        if value.kind == "number" and can_be_worked_out(value, [*amounts, *stated]):
            amounts.insert(0, value.amount)
        else:
            found.append(value)
    return found


def slots_of(given: Text, output: Text, results: list[Text]) -> dict[int, int]:
    slots: dict[int, int] = {}
    rivals = None
    for origin, source in enumerate((given, *results[-2:])):
        salt = FOUND if origin else 0
        for value, of_all, of_any in source.marks():
            if output.holds(value):
                for mark in of_all:
                    slots.setdefault(mark ^ salt, KEPT)
                for mark in of_any if len(value.text) > 1 else ():
                    slots[mark ^ salt] = KEPT
                continue
            if rivals is None:
                others = (each for each in output.values if each.shape != "number" and not given.holds(each))
                rivals = {each.shape for each in others if not any(result.holds(each) for result in results)}
            state = REPLACED if value.shape in rivals else LOST
            for mark in of_all:
                slots[mark ^ salt] = state
            for mark in of_any if len(value.text) > 1 else ():
                slots.setdefault(mark ^ salt, state)
    for name, field in islice(given.payload.items(), _MOST_FIELDS) if type(given.payload) is dict else ():
        if type(field) is str and (own := _words_of_a_field(field[:400])):
            kept = len(own & output.all) / len(own)
            slots[digest_of_word(f"all of {name}")] = LOST if kept < 1 else KEPT
            slots[digest_of_word(f"some of {name}")] = LOST if kept < 0.3 else KEPT
    return slots


@lru_cache(maxsize=1024)
def _words_of_a_field(text: str) -> frozenset[int]:
    return frozenset([each for each in map(digest_of_word, words(text)) if not each & NUMERIC])


def _pass_on(made: Exchange, output: Text, payload: Text) -> None:
    """Code between two agents can lose what the first one wrote."""
    if output.all:
        made.slots = {_PASSED_ON: KEPT if len(output.all & payload.all) >= 0.8 * len(output.all) else LOST}
    if made.slots.get(_PASSED_ON):
        made.input, made.output = output.excerpt(), payload.excerpt()


def _own_part(given: Any, output: Any) -> Any:
    """Of an agent that returns the whole shared state, what it changed."""
    if type(given) is type(output) is dict and given.keys() <= output.keys():
        return {key: value for key, value in output.items() if key not in given or given[key] != value} or output
    return output


def _slip(turn: TurnView, calls: list[Call]) -> tuple[str, int]:
    if turn.error:
        errors = turn.error, *(call.error or "" for call in turn.calls[-1:])
        return UNAVAILABLE if any(map(is_unavailable, errors)) else FAILED, -1
    seen: dict[str, list[Call]] = {}
    for place, call in enumerate(calls[: 4 * _MOST_CALLS]):
        earlier = seen.setdefault(call.name, [])
        corrected = earlier and earlier[-1].arguments != call.arguments and earlier[-1].error
        if (error := call.result if is_error_text(call.result) else corrected) and not is_unavailable(str(error)):
            return f"had a call to {call.name} rejected", place
        if call.arguments is not None and any(
            (c.arguments, c.result) == (call.arguments, call.result) for c in earlier if not c.error
        ):
            return f"repeated a call to {call.name}", place
        earlier.append(call)
    return "", -1
