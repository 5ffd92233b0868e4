"""Remembers the browsers that have signed in. Only a digest of each cookie is kept."""

from whobroke.store.database import Store


def begin(store: Store, digest: bytes, now: int, ends: int) -> None:
    with store.writing():
        store.rows("DELETE FROM sessions WHERE ends <= ?", now)
        store.rows("INSERT INTO sessions VALUES (?, ?)", digest, ends)


def holds(store: Store, digest: bytes, now: int) -> bool:
    return bool(store.value("SELECT 1 FROM sessions WHERE digest = ? AND ends > ?", digest, now))


def end(store: Store, digest: bytes) -> None:
    with store.writing():
        store.rows("DELETE FROM sessions WHERE digest = ?", digest)
