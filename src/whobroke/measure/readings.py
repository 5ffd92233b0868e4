"""The one number that each of the user's rules wants from a run."""

import json
import re
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, Final

from whobroke.contracts.schemas import validator_of
from whobroke.ingest.sieve import satisfies
from whobroke.measure.payloads import is_empty
from whobroke.measure.values import Values, shown
from whobroke.model.errors import InputError
from whobroke.model.live_settings import LiveRule
from whobroke.model.metric import KINDS, TAILS, Key, Metric, kind_of
from whobroke.model.run import Run

_NOT_OF_ONE_RUN: Final = frozenset(
    {*TAILS.values(), "label", "conversation_turn", "misroute", "asked_again"}  # These need other runs too,
    | {
        "filled",
        "type",
        "value",
        "route",
        "delegates",
        "uses_model",
        "uses_tool",
        "finding",
    }  # and these are never 0, only absent.
)
_ONLY_WHERE_SO: Final = re.compile(r"(?:^|/)(?:guard|degraded)\b")
"""A run that lacks one of these has none."""


class Reader:
    def __init__(self, rules: dict[str, LiveRule]) -> None:
        self._rules = rules
        for name, rule in rules.items():
            if rule.metric:
                _refuse_unreadable(name, rule.metric)
                _refuse_unreachable(name, rule)
        self.schemas = {rule.schema: _schema(Path(rule.schema)) for rule in rules.values() if rule.schema}
        self._valid = {path: validator_of(schema, path).is_valid for path, schema in self.schemas.items()}

    def read(self, run: Run, values: Values) -> dict[str, float | None]:
        """Where a run has several values, the one nearest to breaking the rule."""
        readings: dict[str, float | None] = {}
        for name, rule in self._rules.items():
            conditions = [(label, str(value)) for label, value in rule.where.items()]
            if not rule.gauge and satisfies(run, conditions):
                found = self._values(rule, run, values)
                low = rule.below is not None and (rule.above is None or min(found, default=0) < rule.below)
                readings[name] = float((min if low else max)(found)) if found else None
        return readings

    def _values(self, rule: LiveRule, run: Run, values: Values) -> list[float]:
        if rule.metric:
            found = [shown(Metric(*key), value) for key, value in values.items() if _named(rule.metric, key)]
            return found or [0] * bool(_ONLY_WHERE_SO.search(rule.metric))
        if rule.finding:
            ours = (each for each in run.findings or () if each.kind == rule.finding)
            return [any(rule.agent in (None, *each.agents) for each in ours)]
        if rule.documents:
            calls = [call for call in run.calls if call.kind == "tool" and fnmatchcase(call.name, rule.documents)]
            if any(call.result is None and not call.error for call in calls) or not (run.turns or run.calls):
                return []
            return [sum(_documents(call.result) for call in calls if not call.error)]
        payloads = [payload for payload in _payloads(rule, run) if payload is not None]
        if rule.schema:
            try:
                return [not self._valid[rule.schema](payload) for payload in payloads]
            except Exception:  # Such as a `$ref` that leads nowhere. With no value, the rule shows as broken.
                return []
        return [_field(payload, rule.field or "") for payload in payloads]


def _refuse_unreadable(name: str, pattern: str) -> None:
    """Components cannot be checked before they are seen, but the kind of metric can."""
    known = [kind for kind in KINDS if kind not in _NOT_OF_ONE_RUN]
    given = [part.partition(":")[0] for part in pattern.split("/")[1:] or [pattern]]
    if not set(given) & set(known):
        close = [] if given[-1] in KINDS else get_close_matches(given[-1].lower(), known, n=1)
        remedy = (
            f"Did you mean {close[0]!r}?"
            if close
            else f"For a payload use `field`, and for a finding `finding`. Rules read: {', '.join(known)}."
        )
        raise InputError(f"[rules.{name}] in the settings", f"a rule cannot read the metric {pattern!r}", remedy)


def _refuse_unreachable(name: str, rule: LiveRule) -> None:
    metric = rule.metric or ""
    kind = kind_of(metric if "/" in metric else f"run/{metric}")
    for side, limit, worse in (("above", rule.above, 1), ("below", rule.below, -1)):
        if kind and limit is not None and (why := kind.unreachable(limit, worse)):
            raise InputError(f"[rules.{name}] in the settings", f"`{side} = {limit:g}` is no limit for {metric}", why)


@lru_cache(maxsize=65_536)
def _named(pattern: str, key: Key) -> bool:
    """A bare kind, such as `latency`, is the whole run's. A call may be named without its caller."""
    if key[0].startswith("_"):
        return False
    metric = Metric(*key)
    names = [metric.name, *([metric._replace(agent="").name] if metric.owner_kind in ("tool", "model") else [])]
    names += [name.removesuffix(f":{metric.detail}") for name in names if metric.kind in ("guard", "degraded")]
    pattern = (pattern if "/" in pattern else f"run/{pattern}").replace("[", "[[]")
    return any(fnmatchcase(name, pattern) for name in names)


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
