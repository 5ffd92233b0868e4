"""Compares what agents say with what their tools did."""

import re
from collections.abc import Iterable, Iterator
from typing import Final

from whobroke.model.findings import Finding
from whobroke.model.path import Path, Step
from whobroke.model.settings import Settings
from whobroke.signals.findings import language
from whobroke.signals.findings.language import ENGLISH, name_parts, numbers, quote, stem, stems, vocabulary
from whobroke.signals.findings.writes import effect, effect_by_name
from whobroke.signals.payloads import is_error_text

_ADMITTING: Final = vocabulary(
    """error errors failed fail fails failure failing unable cannot t couldn sorry unfortunately apologize apologise
    apologies unavailable issue issues problem trouble timeout timed down not no none without fallback degraded later
    retry again invalid denied missing unknown false"""
)
_DONE: Final = vocabulary(
    "refunded sent emailed booked cancelled canceled charged deleted issued scheduled deployed submitted processed"
)
_CLAIMING: Final = _DONE | vocabulary("searched queried looked ran executed checked according returned shows confirms")
_VERB: Final = "|".join(sorted(_DONE))
_FIRST_PERSON: Final = re.compile(rf"\b(?:I|we)(?: have|.ve)?(?: (?:just|now|already|successfully))* ({_VERB})\b", re.I)
_PASSIVE: Final = re.compile(
    rf"\b(?<!you )(?:(?:has|have) (?:now )?been|(?:is|are) now)(?: successfully)? ({_VERB})\b", re.I
)
_LOOKUP: Final = re.compile(
    r"\b(?:I|we)(?: have|.ve)?(?: just)? (?:searched (?:the|our|online)|queried|looked (?:it |this )?up"
    r"|(?:ran|executed) the (?:tests?|code|script|query)|checked (?:the|our) (?:database|system|records|logs))"
    r"|\baccording to (?:the|our) (?:search results|database|api|lookup)"
    r"|\bthe (?:search|lookup|database|api|tool)(?: call| query| results?)? (?:returned|shows|confirms)\b",
    re.IGNORECASE,
)
_UNSURE: Final = re.compile(r"\b(?:if|once|when|after|until|whether|unless|not|no|never|ensure|confirm)\b|\?", re.I)
_INSIDE: Final = re.compile(
    r"\b(?:draft|paragraph|sentence|section|summary|text|team|agent|review|request|input)", re.I
)


def error_of(step: Step) -> str | None:
    return step.content[:300] if not step.error and is_error_text(step.content) else step.error


def ignored_errors(path: Path, settings: Settings) -> Iterable[Finding]:
    for step in path.tools:
        if error_of(step):
            return _ignored(path, settings)
    return ()


def _ignored(path: Path, settings: Settings) -> Iterator[Finding]:
    """The agent's next words say nothing of it, and neither a retry nor, for a lookup, another tool made up for it."""
    pending: dict[str, dict[str, Step]] = {}
    for step in path.steps:
        own = pending.get(step.agent)
        if step.kind == "tool" and error_of(step):
            pending.setdefault(step.agent, {})[step.name] = step
        elif own and step.kind == "tool":
            acts = bool(effect(step, settings))
            own.pop(step.name, None)
            for name in [name for name, failed in list(own.items())[:20] if bool(effect(failed, settings)) == acts]:
                if not acts or stems(name_parts(name)) & stems(name_parts(step.name)):
                    del own[name]
        elif own and step.kind in ("message", "failure") and not _goes_on(step):
            used, failed = language.words(step), next(iter(pending.pop(step.agent).values()))
            readable = len(ENGLISH & used) > 1 and "?" not in language.text(step)
            if readable and _ADMITTING.isdisjoint(used):
                text = f"{failed.name} failed ({quote(error_of(failed) or '', 100)}), and {step.agent or 'the run'} "
                text += f"went on without a word of it: {quote(language.text(step), 120)}"
                agents = (step.agent,) * bool(step.agent)
                yield Finding("ignored_error", agents, numbers([failed, step]), step.number, text)


def _goes_on(step: Step) -> bool:
    """Whether these words come with more work: a brief to a delegate, or a remark beside a tool call."""
    return bool(step.handoff and step.handoff.kind == "delegate") or step.call is not None


def unbacked_claims(path: Path, settings: Settings) -> Iterable[Finding]:
    return () if _CLAIMING.isdisjoint(language.said(path)) else _unbacked(path, settings)


def _unbacked(path: Path, settings: Settings) -> Iterator[Finding]:
    """Only where tool calls are known to be recorded. To repeat what another has said is no claim."""
    offered = {name for turn in path.run.turns if turn.setup for name in turn.setup.tools or ()}
    if not (path.tools or (offered and not path.run.gaps)):
        return
    earlier_unseen = bool(path.run.conversation) and not path.is_transcript
    heard, called, acted = set[str](), set[str](), False
    for step in path.steps:
        if step.kind == "tool" and not error_of(step):
            called.add(step.name)
            acted = acted or effect_by_name(step.name) != "reads" or bool(effect(step, settings))
            prose = language.text(step).lower()
            heard.update(verb for verb in _DONE if stem(verb) in prose)
        elif step.kind == "request":
            heard |= language.words(step) & _DONE
        elif step.kind == "message" and not (step.handoff and step.handoff.kind == "delegate"):
            for sentence in (
                () if _CLAIMING.isdisjoint(language.words(step)) else language.sentences(language.text(step))
            ):
                claim = _FIRST_PERSON.search(sentence) or (None if earlier_unseen else _PASSIVE.search(sentence))
                verb = claim[1].lower() if claim and not _INSIDE.search(sentence) else ""
                unused = next((name for name in list(offered - called)[:50] if _is_quoted(name, sentence)), None)
                lacking = (
                    "no tool that could do that had succeeded"
                    if verb and not acted and verb not in heard
                    else f"{unused} had not been called"
                    if unused and unused not in heard
                    else "no tool had given a result"
                    if not (called or earlier_unseen or "looked up" in heard) and _LOOKUP.search(sentence)
                    else None
                )
                if lacking and not _UNSURE.search(sentence):
                    heard |= {verb, unused or "", "looked up"}
                    text = f"{step.agent or 'The run'} said {quote(sentence)} though {lacking}."
                    agents = (step.agent,) * bool(step.agent)
                    yield Finding("unbacked_claim", agents, (step.number,), step.number, text)
                    break


def _is_quoted(tool: str, sentence: str) -> bool:
    if len(name_parts(tool)) < 2 or (at := sentence.find(tool)) < 0:
        return False
    return bool(re.match(r"[`'\")( ]*(?:tool )?(?:returned|shows|confirms)", sentence[at + len(tool) :]))
