"""The decisions file: changes that people report, and incidents that they accept. It is only appended to."""

from datetime import datetime
from pathlib import Path
from typing import Final

import msgspec
import tomlkit

from whobroke.model.change import Acceptance, Announcement, Change, Decisions
from whobroke.model.clock import from_datetime
from whobroke.model.metric import Metric
from whobroke.model.tomlfile import read_toml

DECISIONS_FILE: Final = Path("whobroke-decisions.toml")
_HEADER: Final = "# Written by `whobroke change` and `whobroke incident accept`. Commit this file.\nversion = 1\n"


def read_decisions(path: Path) -> Decisions:
    if not path.exists():
        return Decisions()
    return read_toml(path, Decisions, version=1, remedy="Correct the entry, or restore the file from version control.")


def record(path: Path, decision: Announcement | Acceptance) -> None:
    """Recording the same decision twice changes nothing."""
    known = read_decisions(path)
    if decision not in (*known.change, *known.accepted):
        table = "change" if isinstance(decision, Announcement) else "accepted"
        entry = tomlkit.dumps({table: [msgspec.to_builtins(decision, builtin_types=[datetime])]})
        header = "" if path.exists() else _HEADER
        with path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{header}\n{entry}")


def reported_changes(decisions: Decisions, workflow: str, metrics: list[Metric]) -> list[Change]:
    """Those that concern this workflow: they name it or no workflow, and one of its components or none."""
    kinds = {metric.owner: metric.owner_kind for metric in metrics} | {"": "workflow"}
    return [
        Change(from_datetime(each.at), each.component, kinds[each.component], each.kind, each.note, expect=each.expect)
        for each in decisions.change
        if each.workflow in ("", workflow) and each.component in kinds
    ]
