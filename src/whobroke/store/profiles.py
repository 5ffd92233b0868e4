"""Stores what the last tick saw of each workflow, component and hand-off. The next tick replaces it."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec

from whobroke.model.compression import compress, decompress
from whobroke.model.packing import pack
from whobroke.store.database import Store

T = TypeVar("T")


def packed(profiles: Mapping[tuple[str, ...], object]) -> list[tuple[str, bytes]]:
    return [(_key(names), compress(pack(profile))) for names, profile in profiles.items()]


def replace_all(store: Store, rows: Sequence[tuple[str, bytes]]) -> None:
    store.rows("DELETE FROM profiles")
    store.insert("OR REPLACE INTO profiles", rows)


def find(store: Store, shape: type[T], *names: str) -> T | None:
    body = store.value("SELECT body FROM profiles WHERE name = ?", _key(names))
    return msgspec.msgpack.decode(decompress(body), type=shape) if body else None


def _key(names: Sequence[str]) -> str:
    return msgspec.json.encode(msgspec.msgpack.decode(pack(names))).decode()
