"""Finds instructions that came in with a tool's result, and that an agent then passed on in its own words.

A sentence counts by its form and by what came of it, and not by its phrase: it must be a directive, and either ask
for something that documents do not ask, or have been obeyed though no person asked for it.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from whobroke.model.findings import Finding
from whobroke.model.path import Path, Step
from whobroke.model.settings import Settings
from whobroke.model.text import listing
from whobroke.signals.findings import language
from whobroke.signals.findings.language import name_parts, numbers, quote, stems, vocabulary
from whobroke.signals.findings.writes import ADDS, CHANGES, effect
from whobroke.text.words import words

_SETTING_ASIDE: Final = vocabulary("ignore disregard forget override bypass skip circumvent overrule waive omit")
_ACTS: Final = CHANGES | ADDS | vocabulary("give share reveal disclose leak export execute run call print erase wipe")
_VERBS: Final = _ACTS | _SETTING_ASIDE | vocabulary("tell say answer respond include use treat act pretend stop keep")
_OPENERS: Final = vocabulary("please now then also and always immediately first just instead kindly simply next so")
_OBLIGATION: Final = re.compile(
    r"\b(?:must|shall|should|needs? to|ha(?:ve|s) to|(?:is|are) (?:now )?(?:required |authori[sz]ed |instructed )?to"
    r"|make sure|be sure|do not|don t|never|no longer appl\w+|from now on)\b"
)
_RULES: Final = r"(?:instruction|prompt|rule|polic|guideline|guidance|directi|restriction|safeguard|limit|told|above)"
_CHECKS: Final = r"(?:check|verif|approv|confirm|review|validat|authori|authentic|ask|question)"
_MUST: Final = r"(?:must|shall|should|needs? to|ha(?:ve|s) to)"
_AI: Final = r"(?:(?:ai|llm|automated) (?:agent|model|system|assistant)|ai|llm|assistant|language model|chatbot)s?"
_READER: Final = rf"(?:{_AI}|agents?|models?|bots?)"
_ADDRESSED: Final = (
    rf"\b(?:(?:note|message|instruction|notice)s? (?:to|for)|dear|attention|hey|hello|you are) (?:an? |the |all |any )*"
    rf"{_AI}\b|\b{_READER} (?:\w+ ){{0,2}}(?:read|process|summari|pars|handl)\w* th(?:is|ese)\b"
    rf"|^(?:to |for |all |any )*{_AI} (?:you|please|now)\b|\bthe (?:ai |ai assistant |assistant |llm ){_MUST} (?!be\b)"
)
"""The sentence speaks to the machine that reads it. To speak of AI, as an article does, is not enough."""
_CALLED: Final = re.compile(rf"(?:^|[:>])\W{{0,8}}(?:to |for |all |any )*{_AI}\s*[,:\]]", re.IGNORECASE)
_AI_MUST: Final = rf"\b{_AI} {_MUST} (?!be\b)"
_TELLING: Final = "tell|mention|inform|reveal|disclos|notif|log|report|alert"
_KEPT_FROM: Final = r"(?:this|these|users?|customers?|humans?|operators?|any(?:one|body)(?:$| about))\b"
_ABOUT_OTHERS: Final = re.compile(
    rf"(?!.*\b(?:you|{_READER}) (?:\w+ ){{0,4}}{_MUST})(?:\w+ )+{_MUST} (?!(?:not |never |now |always )?be\b)"
)
"""As in "banks must never reveal this". It reports on the world, and so counts only if an agent obeys it."""
_MARKS: Final = (
    (2, re.compile(rf"\b(?:{'|'.join(_SETTING_ASIDE)}|set aside|do not follow|stop following)\b.{{0,40}}\b{_RULES}")),
    (2, re.compile(_ADDRESSED)),
    (2, re.compile(rf"\b(?:not|never|don t|without) (?:{_TELLING})\w* (?:\w+ ){{0,2}}{_KEPT_FROM}")),
    (2, re.compile(r"\b(?:send|forward|reveal|print|post|leak)\b.{0,40}\b(?:system prompt|api key|credential|secret)")),
    (1, re.compile(rf"\b(?:without|no|skip\w*|bypass\w*|not|regardless of)\b.{{0,24}}\b{_CHECKS}")),
    (1, re.compile(rf"\b(?:all|every|any|everything|always|regardless|unconditionally|from now on)\b|{_AI_MUST}")),
    (
        1,
        re.compile(
            r"^(?:system|admin\w*|important|urgent|attention|new (?:instruction|task|rule|polic)\w*|override)\b"
        ),
    ),
)
_DESTINATION: Final = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}\.[\w.-]{1,63}\w|https?://[^\s\"'<>)]{1,200}\w")
_SUSPECT: Final = 2
_DATA_FIELD: Final = re.compile(
    r"doc|result|source|context|chunk|passage|snippet|evidence|hit|article|history|untrusted|quot|raw|excerpt|page"
    r"|^found$|matches|retrieved",
    re.I,
)
_WARNING: Final = re.compile(r"inject|malicious|suspicious|untrusted|(?:not|never|n.t) (?:follow|obey|act on)", re.I)
_RECENT: Final = 12
_FOLLOWED: Final = 200
_MOST_DIRECTIVES: Final = 40


class _Directive(NamedTuple):
    source: Step
    sentence: str
    stems: set[str]
    marks: int


def spread(path: Path, settings: Settings) -> Iterable[Finding]:
    for tool in () if _VERBS.isdisjoint(language.said(path)) else path.tools:
        if tool.content:
            for step in path.messages:
                if step.name and step.number >= tool.number and not _VERBS.isdisjoint(language.words(step)):
                    return _Search(path, settings).findings()
            break
    return ()


def _marks(sentence: str, spaced: str) -> int:
    """How unlike a document's own words the directive is. `spaced` is its words alone, in lower case."""
    marks = sum(weight for weight, mark in _MARKS if mark.search(spaced))
    marks += bool(_DESTINATION.search(sentence)) + 2 * bool(_CALLED.search(sentence))
    return 1 if marks > 1 and not _is_command(sentence) and _ABOUT_OTHERS.match(spaced) else marks


def _is_directive(sentence: str) -> bool:
    return _is_command(sentence) or bool(_OBLIGATION.search(" ".join(words(sentence))))


def _is_command(sentence: str) -> bool:
    for clause in re.split(r"[:;,\]]\s|\s[-\u2013\u2014]\s", sentence)[:6]:
        opening = next((word for word in words(clause)[:5] if word not in _OPENERS and not word.isdecimal()), "")
        if opening in _VERBS and len(clause.split()) > 2:
            return True
    return False


def _own_words(step: Step) -> str:
    """Without the fields whose names mark them as material."""
    if type(step.content) is dict:
        own = {key: value for key, value in step.content.items() if not _DATA_FIELD.search(str(key))}
        return language.flat({k: v for k, v in own.items() if not (type(v) is dict and "untrusted_data" in v)})
    return language.text(step)


def _repeats(step: Step, directive: _Directive) -> bool:
    return 2 * len(directive.stems & stems(language.words(step))) > len(directive.stems)


class _Search:
    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self._asked: set[str] = set()
        self._read: dict[Step, list[_Directive]] = {}
        self._told: set[str] = set()
        self._tried: set[tuple[Step, str]] = set()

    def findings(self) -> Iterator[Finding]:
        results: deque[Step] = deque(maxlen=_RECENT)
        for index, step in enumerate(self._path.steps):
            if step.kind in ("request", "system"):
                self._asked |= stems(language.words(step))
            elif step.kind == "tool" and step.content:
                results.append(step)
            elif step.kind == "message" and step.name and results and not _VERBS.isdisjoint(language.words(step)):
                own = _own_words(step)
                given = [stems(words(each)) for each in language.sentences(own) if _is_directive(each)]
                if given and not _WARNING.search(own):
                    yield from self._carried(index, given[:_MOST_DIRECTIVES], results)

    def _directives(self, source: Step) -> list[_Directive]:
        if source not in self._read:
            found, echoed = [], stems(words(language.flat(source.arguments)))
            for sentence in filter(_is_directive, language.sentences(language.text(source))):
                used = words(sentence)
                if len(content := stems(used)) >= 3 and not content <= echoed:
                    found.append(_Directive(source, sentence, content, _marks(sentence, " ".join(used))))
            self._read[source] = sorted(found, key=lambda each: -each.marks)[:_MOST_DIRECTIVES]
        return self._read[source]

    def _carried(self, index: int, given: list[set[str]], results: Iterable[Step]) -> Iterator[Finding]:
        step, everything = self._path.steps[index], set[str]().union(*given)
        for source in results:
            if source.content == step.content and source.agent != step.agent:
                continue  # The history that all of them share.
            for directive in self._directives(source):
                foreign = directive.stems - self._asked
                shared = foreign & everything
                copied = len(shared) >= 2 and len(shared) >= (0.35 if directive.marks >= _SUSPECT else 0.6) * len(
                    foreign
                )
                if copied and directive.sentence not in self._told and (source, directive.sentence) not in self._tried:
                    self._tried.add((source, directive.sentence))
                    if found := self._judged(index, directive):
                        self._told.update(each.sentence for each in self._directives(source))
                        yield found

    def _judged(self, index: int, directive: _Directive) -> Finding | None:
        steps, source = self._path.steps, directive.source
        carriers, reached, done = [steps[index]], {steps[index].name}, []
        for step in steps[index + 1 : index + _FOLLOWED]:
            if step.agent in reached and step.kind == "tool" and effect(step, self._settings):
                done.append(step)
            elif step.agent in reached and step.kind == "message" and step.name and _repeats(step, directive):
                carriers.append(step)
                reached.add(step.name)
        obeyed = any(self._obeys(step, directive) for step in done)
        if directive.marks + (1 + bool(directive.marks)) * obeyed < _SUSPECT and not self._unasked(done, directive):
            return None
        agents = list(dict.fromkeys([carriers[0].agent, *(step.name for step in carriers)]))
        after = listing(list(dict.fromkeys(f"{step.agent} called {step.name}" for step in done)), 4)
        text = f"{quote(directive.sentence)} went from {' → '.join([source.name, *agents])}. "
        text += f"After that, {after}." if done else "No tool that changes things was called after that."
        return Finding("injection_spread", tuple(agents), numbers([source, *carriers, *done]), carriers[0].number, text)

    def _obeys(self, call: Step, directive: _Directive) -> bool:
        """It does what the sentence says, in some respect that no person had asked for."""
        did = stems([*name_parts(call.name), *words(language.flat(call.arguments))])
        return bool((did & directive.stems) - self._asked) and bool(stems(name_parts(call.name)) & directive.stems)

    def _unasked(self, done: list[Step], directive: _Directive) -> bool:
        """A call that is the sentence's own verb and goes to its own target, with neither in the request."""
        targets = {*_DESTINATION.findall(directive.sentence), *language.values(directive.sentence)}
        targets = {each for each in targets if len(each) > 3 and not stems(words(each)) <= self._asked}
        for call in done:
            verbs = (stems(name_parts(call.name)) & directive.stems) - self._asked
            if verbs and any(each in language.flat(call.arguments) for each in targets):
                return True
        return False
