"""Gives the evidence for a content signal: one sentence, and real inputs and outputs with marked words."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from typing import Final, TypeAlias

from whobroke.ingest.privacy import outgoing
from whobroke.model.quotes import Quote, Quotes
from whobroke.model.text import listing
from whobroke.signals.content.habits import SAID, broken_links, expectations
from whobroke.signals.content.judging import CHOICES, INVENTED_ID, NOT_ALWAYS_INVENTED, Reading, new_words, unsupported
from whobroke.signals.content.rewording import flags_of
from whobroke.signals.content.texts import Texts
from whobroke.signals.metric import Metric
from whobroke.text.words import digest_of_word, normal, split_at, start_of, words

_MOST_MARKS: Final = 4
Side: TypeAlias = Sequence[tuple[str, Reading]]
"""Exchanges in order of time, each with its run's id."""


def quote(metric: Metric, before: Side, since: Side, how_often: str) -> Quotes | None:
    signal = metric.spec.name
    before, since = ([each for each in side if signal in each[1].flags] for side in (before, since))
    then, now = (flags_of(signal, [reading for _, reading in side]) for side in (before, since))
    if not (flagged := [each for each, flag in zip(since, now, strict=True) if flag]):
        return None
    # The most typical come first: those that break what has newly begun to break, and are short enough to take in.
    rise = Counter(cue for _, reading in flagged for cue in _broken(signal, reading))
    for cue in (cue for _, reading in before for cue in _broken(signal, reading)):
        rise[cue] -= len(since) // max(1, len(before)) + 1
    slips = Counter(reading.slip for _, reading in flagged)

    def rank(each: tuple[str, Reading]) -> tuple[bool, float]:
        found, reading = marked(signal, *each), each[1]
        typical = max([rise[cue] for cue in _broken(signal, reading)], default=slips[reading.slip])
        return not (found.input_marks or found.output_marks), -typical / (400 + len(found.input) + len(found.output))

    ranked = sorted(flagged[:-200:-1], key=rank)
    chosen = list({reading.exchange.given: (run, reading) for run, reading in ranked[:12][::-1]}.values())[::-1][:3]
    like = chosen[0][1].exchange.given
    sound = [each for each, flag in zip(before, then, strict=True) if not flag]
    earlier = sorted(sound, key=lambda each: -_likeness(like, each[1].exchange.given))
    text = f"`{metric.owner}` now {_what(signal, chosen[0][1])} {how_often}."
    if example := fault_in(signal, chosen[0][1], [reading for _, reading in before]):
        text += f" For example, it {example}."
    shown = [marked(signal, *each) for each in chosen]
    plain = [Quote(run, *_texts(signal, reading)) for run, reading in earlier[:1]]
    return Quotes(metric.name, text, shown, plain)


def contrast(before: Sequence[Reading], since: Sequence[Reading]) -> str:
    """The latest output in the new wording, beside an earlier one for a like input."""
    before, since = ([each for each in side if each.exchange.known] for side in (before, since))
    if not (before and since):
        return ""
    new = max(since[:-30:-1], key=lambda each: (each.flags.get("wording", False), bool(each.broken))).exchange
    old = max(before, key=lambda each: _likeness(each.exchange.given, new.given)).exchange
    then, now = (start_of(" ".join(each.output.split()), 140) for each in (old, new))
    return f"Before: “{then}” Now: “{now}”"


def _likeness(one: Set[int], other: Set[int]) -> float:
    return len(one & other) / max(1, len(one | other))


def described(signal: str, reading: Reading, others: Sequence[Reading]) -> str:
    """One exchange's fault, in a sentence or two."""
    example = fault_in(signal, reading, others)
    return f"`{reading.exchange.site.owner}` {_what(signal, reading)}{f': it {example}' if example else ''}."


def _what(signal: str, reading: Reading) -> str:
    kind = reading.exchange.site.kind
    thing = {"result": "a result", "arguments": "its tools arguments", "brief": "a brief"}.get(kind, "an output")
    fits, takes = ("fit", "take") if kind == "arguments" else ("fits", "takes")
    return {
        "mismatch": f"gives {thing} that {fits} some other input",
        "omission": f"leaves out what its input calls for{' from its tool calls' * (kind == 'arguments')}",
        "generic": f"gives {thing} that {takes} nothing from its input",
        "unsupported": f"{'passes a tool' if kind == 'arguments' else 'states'} a figure or id that no source holds",
        "debris": "leaves placeholders, stray tokens or garbled text",
        "unusual_route": "sends the work elsewhere than the same words used to lead",
        "missing_action": "omits the tool call that the same words used to go with",
        "outvoted": "gives an answer that no other agent with the same question shares",
        "slips": "slips in its use of tools",
        "foreign": "writes in a language or style that it has not used before",
    }.get(signal, "uses new words, or gets new kinds of input,")


def fault_in(signal: str, reading: Reading, others: Sequence[Reading] = ()) -> str:
    """What is wrong with one exchange, to follow "it". Only digests are learnt, so `others` help to name a word."""
    exchange, found = reading.exchange, marked(signal, "", reading)
    given, said = _in_phrases(found.input, found.input_marks), _in_phrases(found.output, found.output_marks)
    if signal in CHOICES:
        links = expectations(exchange, reading.habits)[1 + CHOICES.index(signal)][0].by_cue
        wanted = {each for cue in _broken(signal, reading) for each in links[cue].partners}
        known = (name for other in others for name in (*other.exchange.routes, *other.exchange.tools))
        usual = listing([f"`{name}`" for name in dict.fromkeys(known) if digest_of_word(name) in wanted], 2)
        cue = f"said {said}" if said else f"was given {given}" if given else ""
        if signal == "missing_action":
            return cue and f"{cue}, and did not call {usual or 'the tool that goes with that'}"
        taken = listing([f"`{name}`" for name in exchange.routes]) or "no one"
        return cue and f"{cue}, and handed over to {taken}" + f" rather than {usual}" * bool(usual)
    if signal == "mismatch" and given and said:
        return f"was given {given}, and gave {said}"
    if signal in ("mismatch", "omission") and given:
        links = reading.habits.links.by_cue
        wanted = {links[cue].partners[0] for cue in reading.broken if cue in links and cue not in links[cue].partners}
        usual = _quoted(next(filter(None, (_named(other.exchange.output, wanted) for other in others)), [])[:2])
        return f"was given {given}, and left {f'out the usual {usual}' if usual else 'that out'}"
    if signal in ("unsupported", "debris") and said:
        return f"wrote {said}{', which is in nothing that it was given' * (signal == 'unsupported')}"
    return reading.slip + f", {said}" * bool(said) if signal == "slips" else ""


def _in_phrases(text: str, marks: Sequence[str]) -> str:
    """The first two marks in quotes, each with the marked words that stand next to it."""
    phrases = [part for part, is_mark in split_at(text, [*map(normal, marks)]) if is_mark]
    whole = (next((phrase for phrase in phrases if mark in words(phrase)), mark) for mark in marks)
    return _quoted(list(dict.fromkeys(whole))[:2])


def _quoted(marks: Iterable[str]) -> str:
    return listing([f"“{each}”" for each in marks])


def _broken(signal: str, reading: Reading) -> Set[int]:
    if signal in CHOICES:
        return broken_links(*expectations(reading.exchange, reading.habits)[1 + CHOICES.index(signal)])[1]
    return reading.broken if signal in ("mismatch", "omission") else frozenset()


def _texts(signal: str, reading: Reading) -> tuple[str, str]:
    exchange = reading.exchange
    if signal == "unusual_route":
        return exchange.input.partition(" → ")[0], f"(hands over to {listing(exchange.routes) or 'no one'})"
    calls = f" (calls {listing(exchange.tools) or 'no tool'})" * (signal in ("missing_action", "slips"))
    return exchange.input, exchange.output + calls


def marked(signal: str, run: str, reading: Reading) -> Quote:
    if signal == "slips" and (call := reading.slipped_in):
        if reading.slip == INVENTED_ID:
            return marked("unsupported", run, call)
        asked, shown = reading.exchange.input.partition(" → ")[0], call.exchange
        return Quote(run, asked, f"(calls {shown.site.owner}) {shown.input} → {shown.output}")
    exchange, broken, texts = reading.exchange, _broken(signal, reading), Texts()
    given, said = texts[exchange.input], texts[exchange.output]
    inputs, outputs = _named(exchange.input, broken), list[str]()
    if signal in ("mismatch", "omission"):
        lost = [value for value in given.values if not said.holds(value) and given.is_marked(value, broken)]
        shapes = {value.shape for value in lost} - {"number"}
        rivals = [each.text for each in said.values if each.shape in shapes and not given.holds(each)]
        inputs = [each.text for each in lost] + [word for word in inputs if not any(word in each.text for each in lost)]
        outputs = [*rivals, *_named(exchange.output, reading.intruders)] if signal == "mismatch" else []
    elif signal == "unsupported":
        invented = {each.value for each in unsupported(reading) or unsupported(reading, NOT_ALWAYS_INVENTED)}
        outputs = [each.text for each in said.values if digest_of_word(each.text) in invented]
    elif signal == "missing_action":
        outputs = _named(exchange.output, {cue ^ SAID for cue in broken})
    elif signal == "debris":
        outputs = [exchange.debris]
    elif signal == "wording":
        outputs = _named(exchange.output, set(new_words(exchange, reading.habits)))
    given_text, said_text = _texts(signal, reading)
    return Quote(run, given_text, said_text, _fit_to_show(inputs, given_text), _fit_to_show(outputs, said_text))


def _fit_to_show(marks: Iterable[str], text: str) -> list[str]:
    """Alone, one word of an address or a phone number would not be recognised, and so not be hidden in reports."""
    shown = normal(outgoing(text))
    return [each for each in dict.fromkeys(marks) if normal(each) in shown or outgoing(each) != each][:_MOST_MARKS]


def _named(text: str, digests: Set[int]) -> list[str]:
    """The words of the text that have these digests, the longest first."""
    return sorted(dict.fromkeys(word for word in words(text) if digest_of_word(word) in digests), key=len, reverse=True)
