"""Keeps each answer that was paid for in a file, named by a digest of the whole question."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Final
from weakref import WeakValueDictionary

CACHE: Final = Path(".whobroke/model-cache")
_asking: Final[WeakValueDictionary[str, threading.Semaphore]] = WeakValueDictionary()
_guard: Final = threading.Lock()


@contextlib.contextmanager
def one_at_a_time(key: str) -> Iterator[None]:
    """So that of several threads with one question, only the first pays."""
    with _guard:
        turn = _asking.setdefault(key, threading.Semaphore())
    with turn:
        yield


def recall(key: str) -> str | None:
    with contextlib.suppress(OSError):
        return (CACHE / key[:2] / key).read_text(encoding="utf-8", errors="replace")
    return None


def remember(key: str, answer: str) -> None:
    """A cache that cannot be written costs money later, but must not cost this answer."""
    with contextlib.suppress(OSError):
        (folder := CACHE / key[:2]).mkdir(parents=True, exist_ok=True)
        (draft := folder / f"{key}.{os.getpid()}").write_text(answer, encoding="utf-8", errors="replace")
        draft.replace(folder / key)
