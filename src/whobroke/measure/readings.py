"""Reads from a run the number that each of the user's rules wants."""

import json
from collections.abc import Collection
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, Final

from whobroke.contracts.schemas import validator_of
from whobroke.ingest.filters import satisfies
from whobroke.measure.observe import Values
from whobroke.measure.record import RuleReading
from whobroke.model.errors import InputError
from whobroke.model.live_settings import LiveRule
from whobroke.model.run import Run
from whobroke.signals.declaration import LATER, signals
from whobroke.signals.metric import Key, Metric, current_name, shown, signal_in
from whobroke.signals.payloads import is_empty

COMPONENT: Final = "component"
"""As a rule's `group_by`, it has each component that the rule matches judged apart."""


def _readable() -> list[str]:
    """The signals that each run has a value of by itself. Most that are recorded only where they hold are never 0."""
    return [
        name
        for name, each in signals().items()
        if set(each.functions) - {"follow_up"} and not each.hidden and (each.counts_absence or not each.within)
    ]


class Reader:
    def __init__(self, rules: dict[str, LiveRule]) -> None:
        self._rules = rules
        for name, rule in rules.items():
            if rule.metric:
                _refuse_unreadable(name, rule.metric)
                _refuse_unreachable(name, rule)
        self.schemas = {rule.schema: _schema(Path(rule.schema)) for rule in rules.values() if rule.schema}
        self._valid = {path: validator_of(schema, path).is_valid for path, schema in self.schemas.items()}

    def read(self, run: Run, values: Values) -> dict[str, RuleReading]:
        readings = {}
        for name, rule in self._rules.items():
            conditions = [(label, str(value)) for label, value in rule.where.items()]
            if not rule.gauge and satisfies(run, conditions):
                found: dict[str, list[float]] = {}
                for component, value in self._values(rule, run, values):
                    found.setdefault(component, []).append(float(value))
                group = (run.label(rule.group_by) or "") if rule.group_by else ""
                readings[name] = RuleReading(group, {each: worst(rule, seen) for each, seen in found.items()})
        return readings

    def _values(self, rule: LiveRule, run: Run, values: Values) -> list[tuple[str, float]]:
        """Each with the name of its component."""
        if rule.metric:
            found = [(key[2], shown(Metric(*key), value)) for key, value in values.items() if _named(rule.metric, key)]
            return found or [("", 0.0)] * bool((spec := signal_in(_in_full(rule.metric))) and spec.counts_absence)
        if rule.documents and (
            calls := [c for c in run.calls if c.kind == "tool" and fnmatchcase(c.name, rule.documents)]
        ):
            if any(call.result is None and not call.error for call in calls):
                return []
            return [(calls[0].name, sum(_documents(call.result) for call in calls if not call.error))]
        return [(rule.agent or "", value) for value in self._of_the_run(rule, run)]

    def _of_the_run(self, rule: LiveRule, run: Run) -> list[float]:
        if rule.finding:
            ours = (each for each in run.findings or () if each.kind == rule.finding)
            return [any(rule.agent in (None, *each.agents) for each in ours)]
        if rule.documents:
            return [0] * bool(run.turns or run.calls)
        payloads = [payload for payload in _payloads(rule, run) if payload is not None]
        if rule.schema:
            try:
                return [not self._valid[rule.schema](payload) for payload in payloads]
            except Exception:  # Such as a `$ref` that leads nowhere. With no value, the rule shows as broken.
                return []
        return [_field(payload, rule.field or "") for payload in payloads]


def worst(rule: LiveRule, values: Collection[float]) -> float:
    """The value that is nearest to breaking the rule."""
    return min(values) if rule.below is not None and (rule.above is None or min(values) < rule.below) else max(values)


def _refuse_unreadable(name: str, pattern: str) -> None:
    """Components cannot be checked before they are seen, but the kind of metric can."""
    known = _readable()
    given = [part.partition(":")[0].removesuffix(LATER) for part in pattern.split("/")[1:] or [pattern]]
    if not set(given) & set(known):
        close = [] if given[-1] in signals() else get_close_matches(given[-1].lower(), known, n=1)
        remedy = (
            f"Did you mean {close[0]!r}?"
            if close
            else f"For a payload use `field`, and for a finding `finding`. Rules read: {', '.join(known)}."
        )
        raise InputError(f"[rules.{name}] in the settings", f"a rule cannot read the metric {pattern!r}", remedy)


def _refuse_unreachable(name: str, rule: LiveRule) -> None:
    metric = rule.metric or ""
    kind = signal_in(_in_full(metric))
    for side, limit, worse in (("above", rule.above, 1), ("below", rule.below, -1)):
        if kind and limit is not None and (why := kind.unreachable(limit, worse)):
            raise InputError(f"[rules.{name}] in the settings", f"`{side} = {limit:g}` is no limit for {metric}", why)


@lru_cache(maxsize=65_536)
def _named(pattern: str, key: Key) -> bool:
    """A bare kind, such as `latency`, is the whole run's. A call may be named without its caller."""
    if key[0].startswith("_"):
        return False
    metric = Metric(key[0] if LATER in pattern else key[0].removesuffix(LATER), *key[1:])
    names = [metric.name, *([metric._replace(agent="").name] if metric.owner_kind in ("tool", "model") else [])]
    names += [name.removesuffix(f":{metric.detail}") for name in names if metric.spec.counts_absence]
    pattern = _in_full(pattern).replace("[", "[[]")
    return any(fnmatchcase(name, pattern) for name in names)


def _in_full(pattern: str) -> str:
    return current_name(pattern if "/" in pattern else f"run/{pattern}")


def _payloads(rule: LiveRule, run: Run) -> list[Any]:
    if rule.receiver:
        return [
            handoff.payload
            for handoff in run.handoffs
            if run.turns[handoff.receiver].agent == rule.receiver
            and rule.agent in (None, run.turns[handoff.sender].agent)
        ]
    return [turn.output for turn in run.turns if turn.agent == rule.agent] if rule.agent else [run.output]


def _field(payload: Any, path: str) -> float:
    """A number as it is, and anything else by its length. A field that a recorded payload lacks is empty."""
    for name in path.split("."):
        payload = payload.get(name) if isinstance(payload, dict) else None
    if isinstance(payload, int | float):
        return max(-1e30, min(payload, 1e30))
    return len(payload or "")


def _documents(result: Any) -> int:
    if isinstance(result, dict):
        lists = [value for value in result.values() if isinstance(value, list)]
        result = max(lists, key=len) if lists else result
    return len(result) if isinstance(result, list) else not is_empty(result)


def _schema(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(path, f"cannot be read as JSON ({error})", "Correct `schema` under [rules].") from None
