"""Stores each workflow's progress, baseline and bucket summaries."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from whobroke.model.compression import compress, decompress
from whobroke.store.database import Store

_SUMMARY_DAYS: Final = 125
"""The longest window is 30 days, and a diagnosis looks back over three of them and a little more."""
_MINUTE_HOURS: Final = 26


class StoredEngine(NamedTuple):
    method: str
    """Stands for how runs were measured and baselines learnt."""
    choice: str
    """Stands for the baseline that the user chose, if any."""
    progress: bytes


class ChangedHour(NamedTuple):
    """To the runs of one hour."""

    workflow: str
    hour: int
    added: int
    """Less those that were deleted. A run that is measured again, as for a late score, counts as neither."""
    touched: int


def find(store: Store, workflow: str) -> StoredEngine | None:
    for method, choice, body in store.rows("SELECT method, choice, progress FROM engines WHERE workflow = ?", workflow):
        return StoredEngine(method, choice, decompress(body))
    return None


def save(store: Store, workflow: str, kept: StoredEngine) -> None:
    store.rows("INSERT OR REPLACE INTO engines VALUES (?, ?, ?, ?)", workflow, *kept[:2], compress(kept.progress))


def keep_only(store: Store, workflows: list[str]) -> None:
    for table in ("engines", "summaries", "minutes"):
        store.rows(f"DELETE FROM {table} WHERE workflow NOT IN (SELECT value FROM json_each(?))", workflows)


def baseline(store: Store, workflow: str) -> bytes | None:
    body = store.value("SELECT body FROM baselines WHERE workflow = ?", workflow)
    return decompress(body) if body else None


def pinned(store: Store) -> list[str]:
    """The workflows whose baseline has lost runs to retention, and so cannot be learnt again."""
    return [workflow for (workflow,) in store.rows("SELECT workflow FROM baselines WHERE pinned")]


def save_baseline(store: Store, workflow: str, start: int, body: bytes) -> None:
    asked = """INSERT INTO baselines VALUES (?, ?, 0, ?)
        ON CONFLICT DO UPDATE SET start = excluded.start, body = excluded.body"""
    store.rows(asked, workflow, start, compress(body))


def pin_older(store: Store, start: int) -> None:
    store.rows("UPDATE baselines SET pinned = 1 WHERE NOT pinned AND start < ?", start)


def summary(store: Store, workflow: str, day: int, part: int) -> bytes | None:
    asked = "SELECT body FROM summaries WHERE workflow = ? AND day = ? AND part = ?"
    found: bytes | None = store.value(asked, workflow, day, part)
    return found


def save_summaries(store: Store, workflow: str, parts: Mapping[tuple[int, int], bytes], *, replacing: bool) -> None:
    """Old days go, and with `replacing` all that were stored."""
    oldest = max((day for day, _ in parts), default=0) - _SUMMARY_DAYS
    store.rows("DELETE FROM summaries WHERE workflow = ? AND day < ?", workflow, 2**31 if replacing else oldest)
    store.insert(
        "OR REPLACE INTO summaries", [(workflow, *key, body) for key, body in parts.items() if key[0] >= oldest]
    )


def minutes(store: Store, workflow: str, hour: int) -> bytes | None:
    found: bytes | None = store.value("SELECT body FROM minutes WHERE workflow = ? AND hour = ?", workflow, hour)
    return found


def save_minutes(store: Store, workflow: str, hours: Mapping[int, bytes], *, replacing: bool) -> None:
    oldest = max(hours, default=0) - _MINUTE_HOURS
    store.rows("DELETE FROM minutes WHERE workflow = ? AND hour < ?", workflow, 2**31 if replacing else oldest)
    store.insert("OR REPLACE INTO minutes", [(workflow, hour, body) for hour, body in hours.items() if hour >= oldest])


def changes(store: Store) -> list[ChangedHour]:
    return [ChangedHour(*row) for row in store.rows("SELECT workflow, hour, added, touched FROM changed_hours")]


def take_in(store: Store, seen: list[ChangedHour]) -> None:
    """What has happened since they were read stays."""
    for each in seen:
        asked = "UPDATE changed_hours SET added = added - ?3, touched = touched - ?4 WHERE workflow = ?1 AND hour = ?2"
        store.rows(asked, *each)
    store.rows("DELETE FROM changed_hours WHERE touched <= 0")


def forget(store: Store, workflow: str) -> None:
    """The next tick judges this workflow from its beginning."""
    store.rows("DELETE FROM engines WHERE workflow = ?", workflow)
