"""Opens a store, and manages its transactions. Any number of threads and processes may use one at a time."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Final

import msgspec
from filelock import FileLock, Timeout

from whobroke.model.errors import InputError
from whobroke.store.migrations import STEPS
from whobroke.store.schema import APPLICATION_ID, MIGRATIONS

DEFAULT_STORE: Final = Path(".whobroke/store.db")
AMONG: Final = "(SELECT value FROM json_each(?))"
"""Stands after IN, for a list that is given to `rows` as one value."""
_NOT_OURS: Final = "Give the path of a store, or a new path. Files of traces go to `whobroke import`."


class StoreUnavailableError(InputError):
    """The disk is full, the file is damaged, or another process has held it for too long. Nothing was half done."""

    @property
    def is_busy(self) -> bool:
        return self.cause == "is busy" or "locked" in self.cause


def store_path(given: Path | None) -> Path:
    return DEFAULT_STORE if given is None else given / DEFAULT_STORE.name if given.is_dir() else given


class Store:
    def __init__(self, path: Path, *, create: bool = False, patience: float = 60) -> None:
        """`patience` is how many seconds a write waits for other writers."""
        self.path, self._patience = path, patience
        self._local, self._writer = threading.local(), threading.Lock()
        if create and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
        if not path.is_file():
            remedy = "Check the path. `whobroke serve` and `whobroke import FILE...` make a store."
            raise InputError(path, "there is no store here", remedy)
        if self._format() < len(MIGRATIONS):
            self._migrate()

    def _format(self) -> int:
        """Read without the right to write, so that a file that is not ours to change stays as it is."""
        asked = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        # A kill while the store was being made leaves a journal, which only a writer can roll back.
        mode = "rw" if Path(f"{self.path.resolve()}-journal").exists() else "ro"
        with self._reporting(), closing(self._connect(mode)) as connection:
            owner, version, tables = connection.execute(asked).fetchone()
        if tables and owner != APPLICATION_ID:
            raise InputError(self.path, "is a database, but not a whobroke store", _NOT_OURS)
        if version > len(MIGRATIONS):
            cause = f"has format version {version}, and this whobroke reads up to {len(MIGRATIONS)}"
            raise InputError(self.path, cause, "Upgrade whobroke. The store was left as it is.")
        return int(version)

    def _migrate(self) -> None:
        with self._reporting(), FileLock(f"{self.path}-migrating"), closing(self):
            version = self.value("PRAGMA user_version")
            self._connection.executescript(
                "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"
            )
            for number, script in enumerate(MIGRATIONS[version:], version + 1):
                marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number}"
                self._connection.executescript(f"BEGIN IMMEDIATE; {script}; {marks}")
                STEPS.get(number, id)(self._connection)
                self._connection.execute("COMMIT")
        Path(f"{self.path}-migrating").unlink(missing_ok=True)

    def _connect(self, mode: str) -> sqlite3.Connection:
        address = f"{self.path.resolve().as_uri()}?mode={mode}"
        return sqlite3.connect(address, self._patience, isolation_level=None, uri=True)

    @property
    def _connection(self) -> sqlite3.Connection:
        if (connection := getattr(self._local, "connection", None)) is None:
            connection = self._connect("rw")
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 33554432"
            )
            self._local.connection = connection
        return connection

    def close(self) -> None:
        """Closes this thread's connection."""
        if connection := vars(self._local).pop("connection", None):
            connection.close()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            name = getattr(error, "sqlite_errorname", "")
            if name == "SQLITE_NOTADB":
                raise InputError(self.path, "is not a whobroke store", _NOT_OURS) from None
            if name.startswith("SQLITE_CORRUPT"):
                raise StoreUnavailableError(self.path, "is damaged", "Restore it from a backup.") from None
            if not isinstance(error, sqlite3.OperationalError) or name == "SQLITE_ERROR":
                raise
            raise StoreUnavailableError(self.path, str(error), "Check its rights and the free space.") from None

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._reporting():
            connection = self._connection
            if connection.in_transaction:
                raise RuntimeError("a transaction is open already")
            try:
                connection.execute(begin)
                yield
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """All or nothing, and on disk when it ends. Threads queue on a lock, since SQLite would only poll."""
        if not self._writer.acquire(timeout=self._patience):
            raise StoreUnavailableError(self.path, "is busy", "Try again.")
        try:
            with self._transaction("BEGIN IMMEDIATE"):
                yield
        finally:
            self._writer.release()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """One unchanging view, which holds up no writer."""
        if self._connection.in_transaction:
            yield
        else:
            with self._transaction("BEGIN"):
                yield

    def rows(self, sql: str, *values: Any) -> list[Any]:
        """A list among the values is passed as JSON, for `json_each`: one call, however many rows."""
        bound = [msgspec.json.encode(each).decode() if type(each) is list else each for each in values]
        with self._reporting():
            return self._connection.execute(sql, bound).fetchall()

    def value(self, sql: str, *values: Any) -> Any:
        return next((row[0] for row in self.rows(sql, *values)), None)

    def insert(self, into: str, rows: Sequence[Sequence[Any]], then: str = "") -> None:
        """Many rows to a statement. At each statement Python lets other threads run, and must wait its turn again."""
        for at in range(0, len(rows), 128):
            part = rows[at : at + 128]
            marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
            self._connection.execute(f"INSERT {into} VALUES {marks} {then}", [value for row in part for value in row])

    def script(self, sql: str) -> None:
        with self._reporting(), self._writer:
            self._connection.executescript(sql)

    def fact(self, name: str) -> Any:
        return self.value("SELECT value FROM facts WHERE name = ?", name)

    def note(self, name: str, value: Any) -> None:
        self.rows("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, value)

    def count(self, name: str, more: int = 1) -> None:
        self.rows(
            "INSERT INTO facts VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value", name, more
        )

    @contextmanager
    def in_charge(self, wait: float = 0) -> Iterator[bool]:
        """Whether this process is the one that keeps incidents and sends alerts. The claim dies with it."""
        lock = FileLock(f"{self.path.resolve()}-lock", mode=0o600)
        with suppress(Timeout):
            lock.acquire(wait)
        try:
            yield lock.is_locked
        finally:
            lock.release()
