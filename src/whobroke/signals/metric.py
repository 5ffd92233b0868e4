"""Defines a metric, which is one signal of one component. Its values over time are a series."""

import re
from collections.abc import Iterable
from math import exp, expm1, log, log1p
from typing import Final, Literal, NamedTuple, TypeAlias

from whobroke.model.component import Component
from whobroke.model.text import listing
from whobroke.signals.declaration import LATER, Family, Role, Signal, Subject, declared, playing, signals

Level: TypeAlias = Literal["agent", "coordination", "outcome"]
Key: TypeAlias = tuple[str, str, str, str, str]
"""A `Metric` as a plain tuple, which is much quicker to build and compares equal to it."""

LATENCY_FLOOR: Final = 0.05
"""Seconds added before the logarithm, so that a few milliseconds more are never a large change."""
_OLD_TYPE: Final = re.compile(r"(/type:[^=]*=)an? (object|list|flag|number)$")


class Metric(NamedTuple):
    signal: str
    owner_kind: str
    """A component's kind, or "run" for what belongs to the whole run."""
    owner: str
    agent: str
    """Where it is seen: a call's caller, a hand-off's receiver, or else the owner itself."""
    detail: str

    @property
    def spec(self) -> Signal:
        spec = declared(self.signal)
        return declared(self.signal, self.detail) if self.detail in spec.variants else spec

    @property
    def role(self) -> Role:
        return declared(self.signal).role

    @property
    def later(self) -> bool:
        return self.signal.endswith(LATER)

    @property
    def component(self) -> Component | None:
        return None if self.owner_kind == "run" else Component(self.owner_kind, self.owner)

    @property
    def family(self) -> Family:
        return "input" if self.owner_kind == "traffic" else self.spec.family

    @property
    def logarithmic(self) -> bool:
        return declared(self.signal).logarithmic

    @property
    def is_score(self) -> bool:
        return declared(self.signal).unit == "score"

    @property
    def is_presence(self) -> bool:
        """Whether it is observed in just the runs that its component took part in. Its value says if that failed."""
        return self.role == "presence" and not self.later

    @property
    def is_route_score(self) -> bool:
        """A score of whole runs, counted only for those in which one agent took part."""
        return self.owner_kind == "run" and bool(self.agent)

    @property
    def is_route(self) -> bool:
        return self.role == "route"

    @property
    def is_handoff(self) -> bool:
        """Whether this describes what `agent` received from the owner."""
        return self.owner_kind == "agent" and self.owner != self.agent

    @property
    def is_shape(self) -> bool:
        """Whether this describes a payload or one of its fields."""
        return self.role.startswith("field_")

    @property
    def level(self) -> Level:
        return "coordination" if self.spec.coordination else "outcome" if self.owner_kind == "run" else "agent"

    @property
    def name(self) -> str:
        """As settings and thresholds spell it: `tool:search@researcher/call_error`."""
        who = self.owner_kind if self.owner_kind in ("run", "traffic") else f"{self.owner_kind}:{self.owner}"
        apart = self.agent and (self.is_handoff or self.owner_kind != "agent")
        return f"{who}{f'@{self.agent}' if apart else ''}/{self.signal}{f':{self.detail}' if self.detail else ''}"

    @property
    def words(self) -> str:
        spec = self.spec
        said = spec.describe(self.detail) if spec.describe else spec.label.replace("{}", self.detail)
        said += f": {self.detail}" if self.detail and not (spec.describe or "{}" in spec.label) else ""
        return said + (f", after the first {'turn' if self.owner_kind == 'agent' else 'call'}" if self.later else "")

    @property
    def where(self) -> str:
        """What it is measured on, in words."""
        if self.owner_kind == "run" and self.agent:
            return f"runs with {self.agent}"
        if self.owner_kind in ("run", "traffic"):
            return "whole run" if self.owner_kind == "run" else "incoming traffic"
        if self.is_handoff:
            return f"{self.owner} → {self.agent}"
        return self.owner if self.owner_kind == "agent" or not self.agent else f"{self.owner} (in {self.agent})"

    @property
    def phrase(self) -> str:
        """For a sentence, in which its `name` would mean nothing to the reader."""
        return f"“{self.words}” of {'the ' * (self.owner_kind in ('run', 'traffic'))}{self.where}"

    @property
    def deed(self) -> str:
        """What its component does in a bad run, for a signal that has a `verb`."""
        field = self.detail.partition("=")[0]
        return self.spec.verb.format(f"`{field}`" if field else "its output")

    def with_signal(self, name: str, detail: str | None = None) -> "Metric":
        """Another signal of the same steps."""
        return self._replace(signal=name + LATER * self.later, detail=self.detail if detail is None else detail)

    @property
    def tail(self) -> "Metric | None":
        name = self.spec.tail
        return self.with_signal(name) if name and not (self.component and self.role == "cost") else None

    @property
    def within(self) -> "Metric | None":
        """For a metric that is recorded only where it holds, the one on whose runs it is defined.

        A type with no detail stands for any payload.
        """
        if (within := self.spec.within) == "presence":
            return self.with_signal(playing("presence", _SUBJECTS[self.owner_kind]), "")
        if within is None:
            return None
        is_field = self.role == "field_present"
        path = self.detail.rpartition(".")[0].removesuffix("[]") if is_field else self.detail.partition("=")[0]
        return self.with_signal(playing("field_present" if path else "field_type", "turn"), path)


_SUBJECTS: Final[dict[str, Subject]] = {
    "agent": "turn",
    "tool": "tool_call",
    "model": "model_call",
    "run": "run",
    "traffic": "request",
}


def metric_for(role: Role, kind: str = "run", name: str = "", detail: str = "") -> Metric:
    """The metric that plays a role for an agent, for the traffic or for the whole run."""
    signal = playing(role, _SUBJECTS[kind])
    return Metric(signal, kind, kind if kind == "traffic" else name, name, detail)


def phrases(metrics: Iterable[Metric], most: int) -> str:
    return listing(list(dict.fromkeys(each.phrase for each in metrics)), most)


def signal_in(name: str) -> Signal | None:
    """The signal of the metric that has this name. Components' names and details may hold slashes too."""
    parts = (part.partition(":") for part in name.split("/")[1:])
    return next((declared(each, detail) for each, _, detail in parts if each.removesuffix(LATER) in signals()), None)


def current_name(name: str) -> str:
    """Of a metric that a file of format version 1 names."""
    return _OLD_TYPE.sub(r"\1\2", name).replace("/no_result:wrapped", "/no_result")


def shown(metric: Metric, value: float) -> float:
    """From the units of testing, which for times, tokens, costs and sizes are logarithms, to those that people use."""
    if not metric.logarithmic:
        return value
    value, unit = min(value, 60), metric.spec.unit
    return exp(value) if unit == "usd" else max(0.0, exp(value) - LATENCY_FLOOR if unit == "seconds" else expm1(value))


def tested(spec: Signal, value: float) -> float:
    """The inverse of `shown`."""
    if not spec.logarithmic:
        return value
    value = max(value, 1e-12)
    return log(value) if spec.unit == "usd" else log(value + LATENCY_FLOOR) if spec.unit == "seconds" else log1p(value)
