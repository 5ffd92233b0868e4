"""Finds the tool calls that change a record, and two agents that change the same one."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Final, Literal, TypeAlias

from whobroke.model.findings import Finding
from whobroke.model.limits import BOARD
from whobroke.model.path import Path, Step
from whobroke.model.settings import Settings
from whobroke.signals.findings.language import name_parts, numbers, vocabulary

Effect: TypeAlias = Literal["changes", "adds"] | None
"""To add a message or a note acts on the world, but overwrites nothing."""
_READS: Final = vocabulary(
    """get list search find lookup look read fetch query check view show describe retrieve load count calculate compute
    validate verify estimate preview browse scrape extract parse analyze analyse summarize summarise is has can draft"""
)
CHANGES: Final = vocabulary(
    """write update set edit modify change patch put save store delete remove drop create insert upsert replace
    overwrite issue refund credit charge pay cancel book reserve approve reject close reopen resolve assign apply
    move rename grant revoke reset adjust exchange return schedule reschedule deploy merge commit push upload
    archive mark enable disable lock unlock suspend activate deactivate upgrade downgrade submit place transfer add
    process purchase buy sell wire"""
)
ADDS: Final = vocabulary("send post notify append log comment reply forward publish email")
_ADDED: Final = vocabulary("note notes comment message log event memory")
_NO_WRITE: Final = vocabulary("to agent agents human handoff answer")
_ACTION_KEYS: Final = ("method", "command", "action", "operation", "op")
_SQL: Final = re.compile(
    r"\s*(?:update|delete\s+from)\s+([\w.\"`]+)[^;]{0,2000}?\bwhere\s+([^;]{1,200})|\s*insert\s+into\b", re.IGNORECASE
)
_NAMING: Final = vocabulary("id ids path file filename filepath key url uri number sku ref reference record")
_CONTEXT: Final = vocabulary(
    "session tenant request trace run conversation thread org organization workspace idempotency call agent api payment"
)
_ID: Final = re.compile(r"(?=\S*[\d/@.])[^\s]{3,200}")
_FIGURE: Final = re.compile(r"[\d.,:TZ+-]+")


@lru_cache(maxsize=4096)
def effect_by_name(name: str) -> Effect | Literal["reads"]:
    """The first verb decides, so `get_refund_status` reads. A noun may stand before it, as in `order_lookup`."""
    parts = name_parts(name)
    if not _READS.isdisjoint(parts) or "status" in parts[-1:]:
        first = next((part for part in parts if part in _READS or part in CHANGES), "")
        if first in _READS or parts[-1] in _READS or first not in ("update", "set", "change", "create", "add", "mark"):
            return "reads"
    verb = next((part for part in parts if part in CHANGES or part in ADDS), None)
    if verb is None or (verb in ("transfer", "submit", "return") and not _NO_WRITE.isdisjoint(parts)):
        return None
    return "adds" if verb in ADDS or not _ADDED.isdisjoint(parts) else "changes"


def _declared(tool: str, settings: Settings) -> str | list[str] | bool | None:
    writes = settings.findings.writes
    return writes.get(tool, next((how for name, how in writes.items() if fnmatchcase(tool, name)), None))


def effect(step: Step, settings: Settings) -> Effect:
    """As declared; or else by the tool's name, or for a general tool by what its arguments ask."""
    if step.name == BOARD:  # The board has rights of its own, and nothing outside the run changes.
        return None
    if settings.findings.writes and (how := _declared(step.name, settings)) is not None:
        return "changes" if how else None
    found, given = effect_by_name(step.name), step.arguments
    if type(given) is dict and given:
        if (statement := _statement(given)) is not None:
            return "changes" if statement[1] else "adds"
        for key in () if found == "reads" or given.keys().isdisjoint(_ACTION_KEYS) else _ACTION_KEYS:
            if type(asked := given.get(key)) is str and len(asked) < 24 and " " not in asked:
                found = effect_by_name(asked.lower()) or found
    return None if found == "reads" else found


def _statement(given: dict[str, Any]) -> re.Match[str] | None:
    sql = given.get("sql") or given.get("query") or given.get("statement")
    return _SQL.match(sql) if type(sql) is str else None


def _record(step: Step, settings: Settings) -> dict[str, str]:
    """The arguments that say what is changed."""
    given, how = step.arguments, _declared(step.name, settings)
    if type(given) is not dict:
        return {"": str(given)} if type(given) in (str, int) and (how or _ID.fullmatch(str(given))) else {}
    if statement := _statement(given):
        return {"row": " ".join(f"{statement[1]} where {statement[2]}".lower().replace("=", " = ").split())}
    inner = (pair for value in given.values() if type(value) is dict for pair in value.items())
    plain = {str(k): str(v) for k, v in (*inner, *given.items()) if type(v) in (str, int) and 0 < len(str(v)) <= 300}
    if isinstance(how, str | list):
        return {key: value for key, value in plain.items() if key in ([how] if isinstance(how, str) else how)}
    parts = {key: name_parts(key) or [""] for key in list(plain)[:40]}
    ours = [key for key in parts if _CONTEXT.isdisjoint(parts[key])]
    named = [key for key in ours if parts[key][-1] in _NAMING]
    named = named or [key for key in ours if _ID.fullmatch(plain[key]) and not _FIGURE.fullmatch(plain[key])]
    return {"_".join(parts[k]): posixpath.normpath(plain[k]) if "/" in plain[k] else plain[k] for k in named[:6]}


def conflicts(path: Path, settings: Settings) -> Iterable[Finding]:
    if len(path.tools) < 2 or len(path.run.turns) < 2:
        return ()
    writes = [step for step in path.tools if step.agent and not step.error and effect(step, settings) == "changes"]
    return _conflicts(writes, settings) if len(writes) > 1 else ()


def _conflicts(writes: list[Step], settings: Settings) -> Iterator[Finding]:
    latest: dict[str, dict[str, tuple[Step, dict[str, str]]]] = {}
    told: set[str] = set()
    for step in writes:
        record = _record(step, settings)
        for name, value in record.items():
            writers = latest.setdefault(value, {})
            for earlier, theirs in list(writers.values())[:8]:
                if earlier.agent != step.agent and _is_same(record, theirs, name) and value not in told:
                    told.update(record.values())
                    text = f"{earlier.agent} changed {value} with {earlier.name}, "
                    text += f"and then {step.agent} did with {step.name}."
                    agents = step.agent, earlier.agent
                    yield Finding("conflicting_writes", agents, numbers([earlier, step]), step.number, text)
            writers[step.agent] = step, record


def _is_same(ours: dict[str, str], theirs: dict[str, str], name: str) -> bool:
    """Two orders of one customer are two records, and so are order 7 and invoice 7."""
    if any(theirs.get(key, value) != value for key, value in ours.items()):
        return False
    return name in theirs or not ours[name].isdecimal() or not {"", "id"}.isdisjoint([name, *theirs])
