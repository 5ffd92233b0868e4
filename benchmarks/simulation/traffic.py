"""Plays a drawn system, giving runs as `ingest` would rebuild them. No span is serialised."""

import heapq
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from benchmarks.simulation.prose import Facts, Speaker
from benchmarks.simulation.systems import MODELS, Agent, Deploy, System
from whobroke.ingest.calls import mark_retries
from whobroke.ingest.handoffs import credit_fields, link_turns
from whobroke.model.clock import DAY, HOUR, parse_time
from whobroke.model.run import Call, Run, Score, Setup, Turn, Usage
from whobroke.model.settings import Price

START = parse_time("2030-01-07T00:00:00Z")
PRICES = {model: Price(4**size / 4, 4**size) for size, model in enumerate(MODELS)}
WORDS = [
    first + second for first in ("ba", "ko", "mi", "ru", "te", "so") for second in ("lan", "dor", "vik", "pem", "sut")
]
FILLER = " ".join(WORDS * 40)


@dataclass
class Conversation:
    id: str
    labels: dict[str, str]
    difficulty: float
    turns_left: int
    turn: int = 1
    question: str = ""
    facts: Facts | None = None
    harder: float = 0.0


@dataclass
class Work:
    """What an agent passes on. Only the payload is recorded; whether it is right shows only in scores."""

    payload: object
    right: bool = True
    whole: bool = True
    bloat: float = 0.0
    facts: Facts | None = None
    """What the payload says, if it is prose."""


def play(system: System, first_day: float = 0.0) -> Iterator[Run]:
    """The system's runs, in order of their start."""
    rng = random.Random(f"traffic/{system.seed}/{first_day}")
    follow_ups: list[tuple[float, int, Conversation]] = []
    deployed: dict[str, tuple[int, Deploy]] = {}
    deploys, count = list(system.deploys), 0
    for arrival in _arrivals(system, rng, first_day):
        heapq.heappush(follow_ups, (arrival, count := count + 1, _conversation(system, rng, arrival, count)))
        while follow_ups and follow_ups[0][0] <= arrival:
            day, _, conversation = heapq.heappop(follow_ups)
            while deploys and deploys[0].day <= day:
                deploy = deploys.pop(0)
                deployed[deploy.agent] = len(system.deploys) - len(deploys), deploy
            job = _Job(system, rng, day, conversation, deployed)
            yield job.run()
            conversation.turns_left -= 1
            if conversation.turns_left > 0:
                conversation.turn += 1
                if job.right or rng.random() < 0.5:  # Otherwise the user asks the same again.
                    conversation.question = ""
                heapq.heappush(follow_ups, (day + rng.uniform(1, 6) / 1440, count := count + 1, conversation))


def _arrivals(system: System, rng: random.Random, day: float) -> Iterator[float]:
    while day < system.days:
        hour_end = (math.floor(day * 24 + 1e-6) + 1) / 24
        rate = system.runs_per_day / system.turns * (0.6 if day % 7 >= 5 else 1.16) * (1 + 0.7 * _busy(day))
        rate *= _noise(system.seed, "volume", int(day), 0.15) * (1 + _shifted(system, "volume", day))
        while (day := day + rng.expovariate(rate)) < hour_end:
            yield day
        day = hour_end


def _conversation(system: System, rng: random.Random, day: float, number: int) -> Conversation:
    labels, difficulty = {}, rng.gauss(0, 0.4)
    for name, values in system.labels.items():
        weights = [weight for weight, _ in values.values()]
        weights[0] *= 1 + 3 * _shifted(system, "mix", day)
        labels[name] = rng.choices(list(values), weights)[0]
        difficulty += values[labels[name]][1]
    further = (system.turns - 1) * (1 + _shifted(system, "conversations", day))
    return Conversation(f"c{number}", labels, difficulty, 1 + round(further * rng.expovariate(1)))


def _shifted(system: System, shift: str, day: float) -> bool:
    return day >= system.shifts.get(shift, math.inf)


def _busy(day: float) -> float:
    return math.sin(2 * math.pi * (day - 0.3))


@lru_cache(maxsize=4096)
def _noise(seed: int, what: str, day: int, sigma: float) -> float:
    """Each day's factor shares a little with the day before."""
    today, yesterday = (random.Random(f"{seed}/{what}/{each}").gauss(0, sigma) for each in (day, day - 1))
    return math.exp(0.92 * today + 0.4 * yesterday)


class _Job:
    def __init__(self, system, rng, day, conversation, deployed):
        self.system, self.rng, self.day, self.conversation, self.deployed = (system, rng, day, conversation, deployed)
        self.start = self.clock = START + int(day * DAY)
        self.turns, self.calls, self.scores, self.state = [], [], [], {}
        self.faults = {(f.kind, f.component): f.at(day, conversation.labels) for f in system.faults}
        self.hiccup = any(start <= day < end for start, end in system.hiccups)
        self.size = math.exp(rng.gauss(0, 0.4) + 0.6 * _shifted(system, "inputs", day))
        self.facts = f"order {rng.randrange(10**5, 10**6)} of {rng.randrange(20, 900)} units"
        self.right, self.error, self.known = True, None, {}
        self.speaker = system.prose and Speaker(system.prose, rng, day, self._hits, self._noise("prose", 0.15))

    def run(self) -> Run:
        system, conversation, rng = self.system, self.conversation, self.rng
        if self.speaker:
            if not conversation.question:
                conversation.facts, conversation.harder = self.speaker.ask()
            request = conversation.question = self.speaker.request(conversation.facts)
        else:
            conversation.question = conversation.question or " ".join(rng.sample(WORDS, 8))
            request = f"{conversation.question} {self.facts}"
        self.state = {"request": request}
        result = getattr(self, system.topology.replace("-", "_"))(
            Work(request if system.payloads != "state" else self.state, facts=conversation.facts)
        )
        self.right = result.right and not self.error
        if system.scores != "none":
            self._score("outcome", None, self.right, system.score_delay_hours)
        if system.payloads == "none":
            for turn in self.turns:
                turn.input = turn.output = None
        mark_retries(self.calls)
        handoffs = link_turns(self.turns)
        credit_fields(handoffs, self.turns, {})
        recorded = system.payloads != "none"
        return Run(
            id=f"{rng.getrandbits(64):016x}",
            workflow="simulated",
            start=self.start,
            end=self.clock,
            turns=self.turns,
            calls=self.calls,
            handoffs=handoffs,
            agents=[turn.agent for turn in self.turns],
            status="error" if self.error else "ok",
            error=self.error,
            version=str(max([0, *(n for n, _ in self.deployed.values())])) if system.versions == "release" else None,
            conversation=conversation.id if system.turns > 1 else None,
            conversation_turn=conversation.turn,
            labels=conversation.labels,
            scores=self.scores,
            input=request if recorded else None,
            input_size=int(200 * self.size) if recorded else None,
            output=result.payload if recorded else None,
        )

    def chain(self, work: Work) -> Work:
        for agent in self.system.agents:
            work = work if self.error else self._turn(agent, work, last=agent is self.system.agents[-1])
        return work

    def fan_out(self, work: Work) -> Work:
        sender, *branches, merger = self.system.agents
        work = self._turn(sender, work)
        if self.error:
            return work
        start, ends, results, state = self.clock, [], [], self.state
        for number, agent in enumerate(branches):
            self.clock = start + number
            given = replace(work, payload=state) if self.system.payloads == "state" else work
            results.append(self._turn(agent, given))
            ends.append(self.clock)
        self.clock = max(ends)
        return work if self.error else self._turn(merger, self._joined(results), last=True)

    def supervisor(self, work: Work) -> Work:
        boss, *workers = self.system.agents
        index, results = self._open(boss, work), []
        self._model(boss, index, work)
        brief = self._output(boss, work, Work(None, work.right, not self._hits("drops", boss.name, 0.8)), work.facts)
        for number, worker in enumerate(workers):
            # The last worker is called for just one label value, so its visits coincide with a segment.
            wanted = (
                self.conversation.labels.get("label0", "v0") == "v0"
                if worker is workers[-1]
                else self.rng.random() < 0.8
            )
            if (wanted or not number) and not self.error:
                results.append(self._turn(worker, brief, parent=index))
        return self._finish(boss, index, self._joined(results), last=True)

    def router(self, work: Work) -> Work:
        router, *specialists, finisher = self.system.agents
        label = self.conversation.labels.get("label0")

        def whose(subject: int) -> int:
            """A launched specialist takes over some subjects, and the rest stay where they were."""
            established = len(specialists) - self.system.launched
            return place if (place := subject % len(specialists)) >= established else subject % established

        true = whose(int(label[1:])) if label and self.rng.random() < 0.8 else self.rng.randrange(len(specialists))
        true = whose(work.facts["topic"]) if self.speaker else true
        taken = true if self.rng.random() > 0.04 else self.rng.randrange(len(specialists))
        taken = 0 if self._hits("misroutes", router.name, 0.45) else taken
        work = self._turn(router, work)
        work.right &= taken == true
        work = work if self.error else self._turn(specialists[taken], work)
        return work if self.error else self._turn(finisher, work, last=True)

    def loop(self, work: Work) -> Work:
        scout, writer, reviewer = self.system.agents
        notes = draft = self._turn(scout, work)
        for _ in range(4):
            draft = draft if self.error else self._turn(writer, notes)
            if self.error:
                return draft
            review = self._turn(reviewer, draft)
            rejects = (0.07 if draft.right else 0.6) * self._noise("review", 0.12) + 0.45 * self._fault(
                "picky", reviewer.name
            )
            approved = self.rng.random() > rejects
            if isinstance(self.turns[-1].output, dict):
                self.turns[-1].output["approved"] = approved
            if approved:
                return Work(draft.payload, review.right, facts=draft.facts)
        self.error = self.error or "stopped at the cap"
        return draft

    def _joined(self, results: list[Work]) -> Work:
        payload = self.state if self.system.payloads == "state" else results[0].payload
        right, whole = all(each.right for each in results), all(each.whole for each in results)
        return Work(payload, right, whole, max(each.bloat for each in results), results[0].facts)

    def _turn(self, agent: Agent, given: Work, parent: int = -1, last: bool = False) -> Work:
        return self._finish(agent, self._open(agent, given, parent), given, last)

    def _open(self, agent: Agent, given: Work, parent: int = -1) -> int:
        self.clock += 10**6
        version = self.deployed.get(agent.name, (0,))[0]
        setup = Setup(f"v{version}") if self.system.versions == "agent" else None
        self.turns.append(Turn(agent.name, self.clock, 0, parent, input=given.payload, setup=setup))
        return len(self.turns) - 1

    def _finish(self, agent: Agent, index: int, given: Work, last: bool) -> Work:
        rng, turn = self.rng, self.turns[index]
        self.known = given.facts
        informed = self._tool(agent, index) if agent.tool else True
        answered = self._model(agent, index, given)
        if not (given.whole and informed) and rng.random() < 0.4:  # It asks the model again for what is lacking.
            self._model(agent, index, given)
        if not answered or self._hits("crashes", agent.name, 0.2) or rng.random() < 0.001:
            turn.error = self.error = "the agent raised"
        cut = self._hits("cut off", agent.name, 0.3) or rng.random() < 0.002
        self.calls[-1].finish = "cut_off" if cut else None
        wrong = (
            agent.wrong
            * math.exp(self.conversation.difficulty + self.conversation.harder)
            * self._noise(agent.name, 0.12)
        )
        wrong += 0.3 * self._fault("worse", agent.name) + 0.12 * self._fault("worse", agent.model)
        wrong += 0.85 * (not given.right) + 0.4 * (not given.whole) + 0.6 * (not informed) + 0.7 * cut
        whole = not self._hits("drops", agent.name, 0.8) and rng.random() > 0.005
        made = self._output(agent, given, Work(None, rng.random() > wrong, whole), self.known, last)
        if last and not made.right and rng.random() < 0.25:
            made.payload = turn.output = "Sorry, I cannot answer that."
        elif not turn.error:
            update = self.system.payloads == "state"
            turn.output = {agent.name: made.payload[agent.name]} if update else made.payload
        self.clock += 10**6
        turn.end = self.clock
        if agent.scored and not turn.error:
            self._score("correct", agent.name, made.right, 0)
        return made

    def _output(self, agent: Agent, given: Work, made: Work, facts: Facts | None, last: bool = False) -> Work:
        deploy = self.deployed.get(agent.name, (0, Deploy(0, "")))[1]
        length = 150 * deploy.wording * (1 + 2.5 * self._fault("verbose", agent.name)) * self.rng.lognormvariate(0, 0.3)
        made.bloat = self._fault("verbose", agent.name)
        text = FILLER[: int(length)]
        if self.speaker:
            said = self.speaker.answer(agent.name, facts, last=last, whole=made.whole, length=length / 150)
            made.payload, made.facts, made.right = said[0], said[1], made.right and said[2]
            return made
        if self.system.payloads == "prose":  # For tests: filler, with the request's numbers.
            kept = made.whole and (given.whole or self.rng.random() < 0.2) and self.rng.random() < 0.97
            made.payload = f"{self.facts} {text}" if kept else text
            return made
        made.payload = {"text": text, "items": ["item"] * self.rng.randint(1, 5) * made.whole}
        made.payload |= {"trace": "optional note to self"} if deploy.extra_field else {}
        if self.system.payloads == "state":
            made.payload = self.state = self.state | {agent.name: made.payload}
        return made

    def _model(self, agent: Agent, index: int, given: Work) -> bool:
        rng, model = self.rng, agent.model
        deploy = self.deployed.get(agent.name, (0, Deploy(0, "")))[1]
        read = agent.tokens_in * deploy.tokens * (0.5 + 0.5 * self.size) * (0.7 + 0.3 * self.conversation.turn)
        read *= math.exp(0.5 * self.conversation.difficulty + rng.gauss(0, 0.2)) * (1 + 1.2 * given.bloat)
        written = (
            agent.tokens_out
            * deploy.tokens
            * rng.lognormvariate(0, 0.35)
            * (1 + 2.5 * self._fault("verbose", agent.name))
        )
        seconds = (0.3 + read / 20000 + written / 120) * (1 + 0.1 * _busy(self.day)) * (1 + self._fault("slow", model))
        call = self._call("model", model, index, seconds, 0.003 + 0.2 * self._fault("fails", model))
        call.usage = None if call.error else Usage(round(read), round(written))
        return not call.error

    def _tool(self, agent: Agent, index: int) -> bool:
        tool = agent.tool
        seconds = self.system.tool_seconds[tool] * (1 + 1.5 * self._fault("slow", tool))
        seconds *= 8 if self._hits("second mode", tool, 0.25) else 1
        call = self._call(
            "tool", tool, index, seconds, self.system.tool_failures[tool] + 0.3 * self._fault("fails", tool)
        )
        found = not self._hits("no result", tool, 0.4) and self.rng.random() > 0.01
        if not call.error and self.system.payloads != "none":
            call.result = ["hit"] * self.rng.randint(2, 6) * found
        if self.speaker:
            call.arguments, result, known = self.speaker.call(agent.name, tool, self.known)
            if call.result:
                call.result, self.known, found = result, known, known is not self.known
            if agent is next(each for each in self.system.agents if each.tool):
                acts, self.known = self.speaker.acts(agent.name, self.known)
                if acts:
                    action = self._call("tool", "tool-act", index, 0.2, 0.002)
                    action.arguments, action.result = call.arguments, None if action.error else {"ok": True}
        return found and not call.error

    def _call(self, kind: str, name: str, index: int, seconds: float, fails: float) -> Call:
        """Try up to three times, and return the last call."""
        rng = self.rng
        seconds *= self._noise(name, 0.05) * (4 if self.hiccup else 1)
        fails = 0.3 if self.hiccup else fails * self._noise(f"{name} fails", 0.15)
        for _ in range(3):
            tail = rng.paretovariate(1.2) * 2 if rng.random() < self.system.heavy_tail else 1
            start, self.clock = (
                self.clock,
                self.clock + int(min(seconds * rng.lognormvariate(0, 0.3) * tail, 600) * 1e9),
            )
            self.calls.append(Call(kind, name, index, start, self.clock, "timed out" if rng.random() < fails else None))
            if not self.calls[-1].error:
                break
        return self.calls[-1]

    def _score(self, name: str, agent: str | None, right: bool, delay_hours: float) -> None:
        if self.rng.random() < self.system.sampled:
            judged = right != (self.rng.random() < 0.02)  # The judge errs too.
            self.scores.append(
                Score(name, float(judged), self.clock + int(delay_hours * self.rng.expovariate(1) * HOUR), agent)
            )

    def _fault(self, kind: str, component: str) -> float:
        return self.faults.get((kind, component), 0.0)

    def _hits(self, kind: str, component: str, share: float) -> bool:
        return bool(strength := self._fault(kind, component)) and self.rng.random() < share * strength

    def _noise(self, what: str, sigma: float) -> float:
        return _noise(self.system.seed, what, int(self.day), sigma * self.system.day_noise)
