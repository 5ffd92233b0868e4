"""What the agents and tools of a simulated system say, with faults that show only in that, and harmless changes to it.

A request states some facts. Each step passes on those that it knows and cares for, in words of its own.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from benchmarks.simulation.languages import LANGUAGES, Language, amount, day, word

TOOL_FAULTS = ("other record", "stuck", "nothing in words")
AGENT_FAULTS = ("swaps", "omits", "invents", "vague", "garbles", "wrong language", "skips action", "bad argument")
CHANGES = ("synonyms", "restyle", "terse", "footer", "formats", "json", "new topic", "new language", "harder")
# These were first run after the signals had been written and tuned.
HELD_BACK_TOOL_FAULTS = ("ignores filter",)
HELD_BACK_AGENT_FAULTS = ("misreads", "truncates", "off by ten", "leaks", "answers another", "wrong day")
HELD_BACK_CHANGES = ("masked ids", "tool format", "chatty", "one synonym", "new subjects", "curt users")
_DEBRIS = ("{{name}}", "{customer}", "<|im_end|>", "[object Object]", "\ufffd\ufffd", "%s")

Facts = dict[str, Any]


@dataclass
class Voice:
    """How one agent writes."""

    carries: set[str]
    own_words: bool
    """It has its own word for each topic and wish, and does not repeat the user's."""
    phrasings: int
    free_words: int
    """How many words it draws from a large vocabulary, as a model that writes freely does."""
    slips: float


@dataclass
class Prose:
    languages: list[Language]
    """The first is the commonest, and the last is rare until it grows."""
    topics: list[tuple[float, float]]
    """The weight of each, and its effect on difficulty."""
    subjects: int
    user: Voice
    voices: dict[str, Voice]
    translates: bool
    """Agents talk to each other in the first language, and only the last answers in the user's."""
    changes: dict[tuple[str, str], float] = field(default_factory=dict)
    """The day on which each harmless change begins, by its kind and its component."""
    memory: dict[str, Any] = field(default_factory=dict)


def draw_prose(seed: int, agents: list[str]) -> Prose:
    rng = random.Random(f"prose/{seed}")
    free = rng.choice([0, 3, 12, 30])

    def voice(free_words: int) -> Voice:
        carries = {fact for fact in ("topic", "subject", "wishes", "id", "amount", "date") if rng.random() < 0.9}
        return Voice(
            carries | {"state", "figure"}, rng.random() < 0.5, rng.randint(1, 6), free_words, rng.uniform(0, 0.03)
        )

    return Prose(
        languages=rng.sample(LANGUAGES, rng.choice([2, 2, 3])),
        topics=[(rng.uniform(0.2, 1), rng.gauss(0, 0.5)) for _ in range(rng.randint(4, 12))],
        subjects=rng.choice([8, 20, 3000]),
        user=voice(free // 3),
        voices={agent: voice(round(free * rng.uniform(0.5, 1.5))) for agent in agents},
        translates=rng.random() < 0.3,
    )


class Speaker:
    """For one run. `hits` says whether a fault of some kind strikes a component this time."""

    def __init__(
        self, prose: Prose, rng: random.Random, today: float, hits: Callable[[str, str, float], bool], noise: float
    ) -> None:
        self.prose, self.rng, self._today, self._hits, self._noise = prose, rng, today, hits, noise

    def _on(self, change: str, component: str = "") -> bool:
        return self._today >= self.prose.changes.get((change, component), math.inf)

    def ask(self) -> tuple[Facts, float]:
        """A request's facts, and how much harder it is than others."""
        prose, rng, topics = self.prose, self.rng, self.prose.topics
        weights = [weight * (6 if self._on("harder") and hard > 0.3 else 1) for weight, hard in topics]
        topic = (
            len(topics) if self._on("new topic") and rng.random() < 0.3 else rng.choices(range(len(topics)), weights)[0]
        )
        shares = [*[1.0, 0.4][: len(prose.languages) - 1], 0.8 if self._on("new language") else 0.03]
        facts = {
            "language": rng.choices(prose.languages, shares)[0],
            "topic": topic,
            "subject": rng.randrange(prose.subjects) + 10**4 * (self._on("new subjects") and rng.random() < 0.5),
            "wishes": rng.sample(range(10), rng.randint(0, 3)),
            "id": self._new_id(),
            "amount": rng.randrange(120, 90_000),
            "date": date(2030, 1, 7) + timedelta(int(self._today) + rng.randrange(40)),
        }
        stated = prose.user.carries | {"language", "topic"}
        return {name: each for name, each in facts.items() if name in stated}, [*topics, (0, 1.2)][topic][1]

    def _new_id(self) -> str:
        return f"{'KRT'[len(self.prose.topics) % 3]}-{self.rng.randrange(10**5, 10**6)}"

    def request(self, facts: Facts) -> str:
        rng = self.rng
        words = self._words(facts, facts["language"], "user", self.prose.user, bare=self._on("curt users"))
        typed = (each[:-1] if rng.random() < 0.015 and each.isalpha() else each for each in words)
        return self._joined(list(typed), facts["language"])

    def call(self, agent: str, tool: str, facts: Facts) -> tuple[Any, Any, Facts]:
        """The arguments, the result, and the facts that the agent knows after it."""
        rng, memory, language = self.rng, self.prose.memory, self.prose.languages[0]
        key = "id" if "id" in facts and tool[-1] != "b" else "subject" if "subject" in facts else "topic"
        asked = {key: facts.get(key, 0)}
        if self._strikes("bad argument", agent):
            asked = {key: self._new_id() if key == "id" else rng.randrange(8)}
        record = asked | {"state": rng.choices(range(3), (5, 3, 2))[0], "figure": rng.randrange(100, 20_000)}
        earlier = memory.get(tool, record)
        if self._hits("other record", tool, 0.3):
            record = earlier
        elif self._hits("stuck", tool, 0.3):
            record = memory.setdefault(f"stuck {tool}", earlier)
        elif self._hits("ignores filter", tool, 0.3):
            record |= {key: self._new_id() if key == "id" else rng.randrange(8)}
        memory[tool] = record
        arguments = {key: self._fact(key, asked[key], language, "user")}
        if self._hits("nothing in words", tool, 0.3) or rng.random() < 0.02 * self._noise:
            return arguments, self._joined([word(language, f"none {n}", rng) for n in range(3)], language), facts
        result = {name: self._fact(name, value, language, "user") for name, value in record.items()}
        if self._on("tool format", tool):
            result = {"data": [{f"record_{name}": value for name, value in result.items()}], "api": "v2"}
        elif tool[-1] == "b":
            result = self._joined([*result.values(), *self._free(language, self.prose.user.free_words * 3)], language)
        return arguments, result, facts | {"state": record["state"], "figure": record["figure"]}

    def acts(self, agent: str, facts: Facts) -> tuple[bool, Facts]:
        """Whether it calls the tool that changes things. It says so in any case."""
        if facts.get("topic") not in (0, 1, 2):
            return False, facts
        return not self._strikes("skips action", agent, 0.5), facts | {"done": 1}

    def _strikes(self, fault: str, agent: str, share: float = 0.3) -> bool:
        """A healthy agent has each fault too, now and then."""
        return self._hits(fault, agent, share) or self.rng.random() < self.prose.voices[agent].slips * self._noise / 3

    def answer(self, agent: str, given: Facts, *, last: bool, whole: bool, length: float) -> tuple[Any, Facts, bool]:
        """What it writes, the facts in that, and whether it is sound."""
        prose, rng, voice = self.prose, self.rng, self.prose.voices[agent]
        kept = voice.carries | {"language", "done"}
        kept -= {"topic", "subject", "date"} if self._on("terse", agent) else set()
        facts = right = {
            name: each for name, each in given.items() if name in kept and (whole or name not in ("id", "amount"))
        }
        earlier, prose.memory[agent] = prose.memory.get(agent, facts), facts
        wrong = {
            "swaps": lambda: {"subject": rng.randrange(prose.subjects), "topic": rng.randrange(len(prose.topics))},
            "omits": lambda: {"wishes": facts.get("wishes", [])[1:]},
            "invents": lambda: {name: rng.randrange(100, 20_000) for name in ("figure", "amount")},
            "misreads": lambda: {"state": (facts.get("state", 0) + 1) % 3},
            "off by ten": lambda: {name: facts.get(name, 0) * 10 for name in ("figure", "amount")},
            "leaks": lambda: {"id": earlier.get("id") or self._new_id()},
            "answers another": lambda: earlier,
            "wrong day": lambda: {"date": facts.get("date", date.min) + timedelta(1)},
        }
        for fault, change in wrong.items():
            if self._strikes(fault, agent) if fault in AGENT_FAULTS else self._hits(fault, agent, 0.3):
                facts = facts | {name: each for name, each in change().items() if name in facts}
        language = facts["language"] if last or not prose.translates else prose.languages[0]
        if spoilt := self._hits("wrong language", agent, 0.4):
            language = prose.languages[language is prose.languages[0]]
        if self._strikes("vague", agent):
            facts = {"language": facts["language"], "excuse": rng.randrange(4)}
        words = self._words(facts, language, agent, voice, length)
        if self._hits("garbles", agent, 0.15):
            words[rng.randrange(len(words))], spoilt = f" {rng.choice(_DEBRIS)} ", True
        if self._hits("truncates", agent, 0.3):
            words, facts = words[: len(words) // 3 + 1], {"language": facts["language"]}
        if self._on("chatty", agent):
            words = [*self._free(language, 60), *words]
        if self._on("footer", agent):
            words += [word(language, "footer", rng), " 0800-4417 ", word(language, "within", rng), " 48 "]
        text = self._joined(words, language)
        return {"text": text, "format": "v2"} if self._on("json", agent) else text, facts, facts == right and not spoilt

    def _words(
        self, facts: Facts, language: Language, who: str, voice: Voice, length: float = 1, *, bare: bool = False
    ) -> list[str]:
        rng, style = self.rng, f"{who} {self._on('restyle', who)}"
        phrasing = rng.randrange(voice.phrasings)
        words = [word(language, f"{style} opens {phrasing} {n}", rng) for n in range(0 if bare else 3)]
        for name, value in sorted(facts.items(), reverse=self._on("restyle", who) or phrasing == 1):
            for each in value if name == "wishes" else [value] * (name != "language"):
                words += [word(language, f"{style} before {name} {phrasing % 2}", rng)] * (not bare)
                words.append(self._fact(name, each, language, who if voice.own_words else "user", who))
        return words + self._free(language, 0 if bare else round(voice.free_words * length))

    def _fact(self, name: str, value: Any, language: Language, vocabulary: str, who: str = "") -> str:
        rng, other_formats = self.rng, self._on("formats", who or "-")
        if name in ("amount", "figure"):
            return f" {amount(language, value, rounded=other_formats)} "
        if name == "date":
            return f" {day(language, value, rng, in_words=other_formats)} "
        if name == "id":
            return f" ****{value[-4:]} " if self._on("masked ids", who or "-") else f" {value} "
        if name == "subject":
            return word(language, f"subject {value}", rng)
        if self._on("synonyms", who or "-") or (self._on("one synonym", who or "-") and value == 1):
            vocabulary = f"new {who}"
        return word(language, f"{vocabulary} {name} {value} {int(rng.random() < 0.3 and name == 'topic')}", rng)

    def _free(self, language: Language, count: int) -> list[str]:
        """By Zipf's law."""
        return [word(language, f"free {int(5000 ** self.rng.random())}", self.rng) for _ in range(count)]

    def _joined(self, words: list[str], language: Language) -> str:
        return language.space.join(words).replace("  ", " ").strip() + language.stop
