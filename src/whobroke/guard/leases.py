"""Allows one writer to a record across the runs and processes of a machine.

A process that holds leases also holds a lock on a file of its own. The system drops that lock when the process dies,
so a killed holder's leases are free at once. Their time limit is for a holder that hangs.
"""

import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Final

from filelock import FileLock, Timeout

from whobroke.model.errors import InputError

VERSION: Final = 1
_APPLICATION_ID: Final = int.from_bytes(b"whol")
_PATIENCE: Final = 10
_alive: Final[dict[tuple[int, Path], FileLock]] = {}
_joining: Final = threading.Lock()


class Leases:
    def __init__(self, path: str, seconds: float) -> None:
        self._path, self._seconds = Path(path).absolute(), seconds
        self._holders = self._path.with_name(f"{self._path.name}-holders")
        remedy = "Give a path of their own on a local disk, which every process can write to."
        try:
            self._holders.mkdir(parents=True, exist_ok=True)
            with self._writing() as database:
                asked = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
                owner, version, tables = database.execute(asked).fetchone()
                if tables and (owner, version) != (_APPLICATION_ID, VERSION):
                    raise InputError(path, f"is not a file of leases in format {VERSION}", remedy)
                if not tables:
                    database.execute("CREATE TABLE leases (record TEXT PRIMARY KEY, run TEXT, holder TEXT, ends REAL)")
                    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                    database.execute(f"PRAGMA user_version = {VERSION}")
        except (OSError, sqlite3.Error) as error:
            raise InputError(path, f"cannot hold leases: {error}", remedy) from None

    def take(self, record: str, run: str) -> bool:
        """Whether the run has it now. To take it again renews it."""
        holder, now = self._own_name(), time.time()
        with self._writing() as database:
            asked = "SELECT holder FROM leases WHERE record = ? AND run != ? AND ends > ?"
            other = database.execute(asked, (ascii(record), run, now)).fetchone()
            if other and (other[0] == holder or self._is_alive(other[0])):
                return False
            lease = ascii(record), run, holder, now + self._seconds
            database.execute("INSERT OR REPLACE INTO leases VALUES (?, ?, ?, ?)", lease)
        return True

    def release(self, run: str) -> None:
        with self._writing() as database:
            database.execute("DELETE FROM leases WHERE run = ? OR ends <= ?", (run, time.time()))

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """No connection is kept, so none crosses a fork. No lease outlives a power cut, so none waits for the disk."""
        with closing(sqlite3.connect(self._path, _PATIENCE, isolation_level=None)) as database:
            database.executescript("PRAGMA synchronous = OFF; BEGIN IMMEDIATE")
            yield database
            database.execute("COMMIT")

    def _own_name(self) -> str:
        with _joining:
            if (key := (os.getpid(), self._path)) not in _alive:
                with self._writing():  # Others clear away unlocked files only within a transaction too.
                    for each in self._holders.iterdir():
                        self._is_alive(each.name)
                    (lock := FileLock(self._holders / secrets.token_hex(8), thread_local=False)).acquire()
                _alive[key] = lock
            return Path(_alive[key].lock_file).name

    def _is_alive(self, holder: str) -> bool:
        path = self._holders / Path(holder).name
        try:
            with FileLock(path, timeout=0):
                pass
        except (Timeout, PermissionError):
            return True
        with suppress(OSError):
            path.unlink()
        return False
