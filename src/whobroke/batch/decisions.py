"""Reads and extends the decisions file, which holds changes, fixes and accepted incidents. It is only appended to."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Final

import msgspec
import tomlkit

from whobroke.ingest.privacy import without_secrets
from whobroke.model.change import TABLES, Decision, Decisions
from whobroke.model.files import append_whole
from whobroke.model.tomlfile import read_toml

DECISIONS_FILE: Final = Path("whobroke-decisions.toml")
_HEADER: Final = (
    "# What people have told whobroke: changes, fixes and accepted incidents. Commit this file.\nversion = 1\n"
)


def read_decisions(path: Path) -> Decisions:
    if not path.exists():
        return Decisions()
    return read_toml(path, Decisions, version=1, remedy="Correct the entry, or restore the file from version control.")


def cleaned_decision(decision: Decision, redact: Callable[[str], str]) -> Decision:
    """With whatever a person typed into it passed through `redact`."""
    typed = (name for name in ("note", "reason", "override", "summary") if hasattr(decision, name))
    return msgspec.structs.replace(decision, **{name: redact(getattr(decision, name)) for name in typed})


def record(path: Path, decision: Decision) -> None:
    """Recording the same decision twice changes nothing."""
    decision = cleaned_decision(decision, without_secrets)
    if decision not in read_decisions(path):
        entry = tomlkit.dumps({TABLES[type(decision)]: [msgspec.to_builtins(decision, builtin_types=[datetime])]})
        header = "" if path.exists() and path.stat().st_size else _HEADER
        append_whole(path, f"{header}\n{entry}".encode(errors="replace"))
