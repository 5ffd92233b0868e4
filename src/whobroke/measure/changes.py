"""Sees changes in the traces: a new version, prompt, model, parameter, tool set or data source."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, TypeAlias

from whobroke.measure.prompts import PromptWatch
from whobroke.model.change import Change
from whobroke.model.run import Run
from whobroke.model.settings import ChangeSettings
from whobroke.model.text import listing

_Subject: TypeAlias = tuple[str, str, str, str]  # The component's kind and name, the change's kind, a detail.
_WARM_UP: Final = 20
_RETURN_STREAK: Final = 10
_RETURN_ABSENCE: Final = 50


class Observed(NamedTuple):
    """How one run was set up."""

    settings: tuple[tuple[_Subject, Any], ...]
    prompts: tuple[tuple[str, str], ...]


def observed(run: Run) -> Observed:
    seen: dict[_Subject, Any] = {}
    prompts: dict[str, str] = {}
    if run.version:
        seen["workflow", "", "version", ""] = run.version
    for call in run.calls:
        if call.kind == "tool":
            if call.served_by:
                seen.setdefault(("tool", call.name, "data", ""), call.served_by)
        elif not call.error:
            if call.turn >= 0:
                seen.setdefault(("agent", run.turns[call.turn].agent, "model", ""), call.name)
            if call.served_by:
                seen.setdefault(("model", call.name, "version", ""), call.served_by)
    for turn in run.turns:
        if not (setup := turn.setup):
            continue
        if setup.version:
            seen.setdefault(("agent", turn.agent, "version", ""), setup.version)
        for name, value in setup.parameters.items() if setup.parameters else ():
            seen.setdefault(("agent", turn.agent, "parameters", name), value)
        if setup.tools is not None:
            seen.setdefault(("agent", turn.agent, "tools", ""), frozenset(setup.tools.items()))
        if setup.prompt:
            prompts.setdefault(turn.agent, setup.prompt)
    return Observed(tuple(seen.items()), tuple(prompts.items()))


@dataclass(slots=True)
class _Setting:
    """The values that one setting has had."""

    current: Any
    streak_start: int
    count: int = 1
    streak: int = 1
    previous: Any = None
    absence: int = 0
    last_seen: dict[Any, int] = field(default_factory=dict)
    varies: bool = False


class ChangeWatch:
    """Runs must come in order of time."""

    def __init__(self, settings: ChangeSettings) -> None:
        self._settings = settings
        self._values: dict[_Subject, _Setting] = {}
        self._prompts: dict[str, PromptWatch] = {}
        self._found: defaultdict[_Subject, list[Change]] = defaultdict(list)

    def changes(self) -> list[Change]:
        found = (change for changes in self._found.values() for change in changes)
        return sorted((c for c in found if c.kind not in self._settings.ignore), key=lambda change: change.time)

    def forget_changes(self) -> None:
        self._found.clear()

    def see(self, seen: Observed, start: int, end: int, conversation: str | None = None) -> None:
        for agent, prompt in seen.prompts:
            if agent not in self._prompts:
                self._prompts[agent] = PromptWatch(self._settings.prompt_masks)
            if edit := self._prompts[agent].see(start, prompt, conversation):
                change = Change(edit.time, agent, "agent", "prompt", "system prompt edited", edit.diff, end)
                self._found["agent", agent, "prompt", ""].append(change)
        for subject, value in seen.settings:
            self._see(subject, value, start, end)

    def _see(self, subject: _Subject, value: Any, start: int, end: int) -> None:
        """A value is a change when it is first seen, or when it comes back for good, as in a rollback."""
        if (setting := self._values.get(subject)) is None:
            self._values[subject] = _Setting(value, start)
            return
        setting.count += 1
        if value == setting.current:
            setting.streak += 1
            is_change = setting.streak == _RETURN_STREAK and setting.absence >= _RETURN_ABSENCE
        elif setting.varies:
            return
        else:
            setting.last_seen[setting.current] = setting.count - 1
            is_change = value not in setting.last_seen
            setting.absence = setting.count - setting.last_seen.get(value, setting.count)
            setting.previous, setting.current, setting.streak, setting.streak_start = setting.current, value, 1, start
            if setting.count <= _WARM_UP and not is_change:  # These values alternate; none replaced another.
                self._found.pop(subject, None)
            if len(setting.last_seen) > max(5, setting.count / 4):  # It is computed anew for each run.
                self._found.pop(subject, None)
                setting.varies, is_change = True, False
        if is_change:
            summary = _summary(subject, setting.previous, value)
            change = Change(setting.streak_start, subject[1], subject[0], subject[2], summary, known_at=end)
            self._found[subject].append(change)


def _summary(subject: _Subject, old: Any, new: Any) -> str:
    _, _, kind, detail = subject
    if kind != "tools":
        return f"{detail or ('data source' if kind == 'data' else kind)} {old!s:.60} → {new!s:.60}"
    before, after = dict(old), dict(new)
    parts = {
        "added": after.keys() - before.keys(),
        "removed": before.keys() - after.keys(),
        "redefined": {name for name in after.keys() & before.keys() if after[name] != before[name]},
    }
    return "tools: " + "; ".join(f"{listing(sorted(names))} {verb}" for verb, names in parts.items() if names)
