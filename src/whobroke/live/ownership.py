"""Remembers which folder's settings a store is kept under. A command that is run from elsewhere only looks."""

import hashlib
import os
from pathlib import Path

import msgspec

from whobroke.model.packing import pack
from whobroke.model.settings import THRESHOLDS_FILE, Settings
from whobroke.store.database import Store


class _Owner(msgspec.Struct):
    folder: str
    from_store: str
    """The same folder as seen from the store, which stays the same when both are moved."""
    inputs: str
    """A digest of the settings, decisions and thresholds."""
    alerts: bool


def _this_process(store: Store, settings: Settings, decisions: Path, alerts: bool) -> _Owner:
    files = [Path(settings.file or ""), decisions, THRESHOLDS_FILE]
    inputs = hashlib.sha256(pack([path.read_bytes() if path.is_file() else None for path in files])).hexdigest()
    folder = os.fsencode(Path.cwd()).decode(errors="replace")
    return _Owner(folder, os.path.relpath(folder, store.path.resolve().parent), inputs, alerts)


def other_owner(store: Store, settings: Settings, decisions: Path, *, alerts: bool) -> str | None:
    """The folder that keeps the store, if this process would judge differently. `alerts` says that it has routes.

    A folder with no routes gives way to one with routes, so that a first look by hand cannot silence cron.
    """
    if not (stored := store.fact("owner")):
        return None
    owner, here = msgspec.msgpack.decode(stored, type=_Owner), _this_process(store, settings, decisions, alerts)
    same = owner.folder == here.folder or owner.from_store == here.from_store or owner.inputs == here.inputs
    return None if same or (alerts and not owner.alerts) else owner.folder


def claim(store: Store, settings: Settings, decisions: Path, *, alerts: bool, insist: bool = False) -> None:
    """Unless it insists, a process with no routes leaves the store to a folder that has some."""
    stored, here = store.fact("owner"), _this_process(store, settings, decisions, alerts)
    if stored and not insist:
        owner = msgspec.msgpack.decode(stored, type=_Owner)
        if owner.folder != here.folder and owner.from_store != here.from_store and owner.alerts >= alerts:
            return
        here.alerts |= owner.alerts
    if stored != pack(here):
        with store.writing():
            store.note("owner", pack(here))


def release(store: Store) -> None:
    """The next `check` or `serve` takes the store over."""
    with store.writing():
        store.note("owner", None)
