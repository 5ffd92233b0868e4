"""Sees changes in the traces: a new version, prompt, model, parameter, tool set or data source."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeAlias

from msgspec import Struct

from whobroke.measure.prompts import PromptWatch
from whobroke.model.change import Change
from whobroke.model.run import Run
from whobroke.model.settings import ChangeSettings
from whobroke.model.text import listing

if TYPE_CHECKING:
    from whobroke.measure.table import Table

_Subject: TypeAlias = tuple[str, str, str, str]  # The component's kind and name, the change's kind, a detail.
_KEPT: Final = 200
"""Of the changes to one setting."""
_WARM_UP: Final = 20
_RETURN_STREAK: Final = 10
_RETURN_ABSENCE: Final = 50


class Observed(NamedTuple):
    """How one run was set up."""

    settings: tuple[tuple[_Subject, str], ...]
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
            seen.setdefault(("agent", turn.agent, "tools", ""), tuple(sorted(setup.tools.items())))
        if setup.prompt:
            prompts.setdefault(turn.agent, setup.prompt)
    return Observed(tuple([(subject, _as_json(value)) for subject, value in seen.items()]), tuple(prompts.items()))


@lru_cache(maxsize=4096)
def _as_json(value: Any) -> str:
    return json.dumps(int(value) if type(value) is float and value.is_integer() else value, default=str)


class _Setting(Struct):
    """The values that one setting has had. Each is kept as JSON."""

    current: str
    streak_start: int
    count: int = 1
    streak: int = 1
    previous: str = ""
    absence: int = 0
    last_seen: dict[str, int] = {}
    varies: bool = False


class ChangeWatch(Struct):
    """It is stored between ticks, so a new field needs a default."""

    until: int = 0
    """The runs that had ended by then have been seen."""
    values: dict[_Subject, _Setting] = {}
    prompts: dict[str, PromptWatch] = {}
    found: dict[_Subject, list[Change]] = {}

    def changes(self, settings: ChangeSettings) -> list[Change]:
        found = (change for changes in self.found.values() for change in changes)
        return sorted((c for c in found if c.kind not in settings.ignore), key=lambda change: change.time)

    def forget(self) -> None:
        """What has been found so far is of no interest, and the next runs may have any dates."""
        self.found, self.until = {}, 0

    def see_all(self, table: "Table", settings: ChangeSettings) -> None:
        """Tables must come in order of time. Runs that have been seen, or that come late, are passed over."""
        columns = (each.tolist() for each in (table.start, table.end, table.setup, table.conversation))
        for start, end, setup, conversation in zip(*columns, strict=True):
            if end > self.until:
                self.see(table.setups[setup], start, end, conversation, settings)
        self.until = int(table.end.max(initial=self.until))

    def see(self, seen: Observed, start: int, end: int, conversation: int, settings: ChangeSettings) -> None:
        for agent, prompt in seen.prompts:
            if agent not in self.prompts:
                self.prompts[agent] = PromptWatch()
            if edit := self.prompts[agent].see(start, prompt, conversation, settings.prompt_masks):
                self._add(
                    ("agent", agent, "prompt", ""),
                    Change(edit.time, agent, "agent", "prompt", "system prompt edited", edit.diff, end),
                )
        for subject, value in seen.settings:
            self._see(subject, value, start, end)

    def note(self, change: Change) -> None:
        """One that was found in another way."""
        self._add((change.component_kind, change.component, change.kind, ""), change)

    def _add(self, subject: _Subject, change: Change) -> None:
        self.found[subject] = [*self.found.get(subject, ()), change][-_KEPT:]

    def _see(self, subject: _Subject, value: str, start: int, end: int) -> None:
        """A value is a change when it is first seen, or when it comes back for good, as in a rollback."""
        if (setting := self.values.get(subject)) is None:
            self.values[subject] = _Setting(value, start)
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
                self.found.pop(subject, None)
            if len(setting.last_seen) > 1000:  # A value from so many changes ago may as well be new.
                del setting.last_seen[next(iter(setting.last_seen))]
            if len(setting.last_seen) > max(5, setting.count / 4):  # It is computed anew for each run.
                self.found.pop(subject, None)
                setting.varies, is_change = True, False
        if is_change:
            summary = _summary(subject, json.loads(setting.previous), json.loads(value))
            change = Change(
                setting.streak_start,
                subject[1],
                subject[0],
                subject[2],
                summary,
                known_at=end,
                value=str(json.loads(value))[:200],
            )
            self._add(subject, change)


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
