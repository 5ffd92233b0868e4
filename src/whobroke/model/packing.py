"""Packs values as MessagePack, whatever a trace put into them."""

from typing import Any, Final

import msgspec

_MAX_DEPTH: Final = 200
_encode: Final = msgspec.msgpack.Encoder(enc_hook=lambda number: number.item()).encode  # NumPy has its own.


def pack(value: Any) -> bytes:
    try:
        return _encode(value)
    except (UnicodeEncodeError, OverflowError, RecursionError):
        return _encode(_tamed(value, 0))


def _tamed(value: Any, depth: int) -> Any:
    """Without what JSON allows and MessagePack does not: half a surrogate pair, or an integer past 64 bits."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return str(value)
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return type(value)(**{name: _tamed(item, depth + 1) for name, item in fields.items()})
    if isinstance(value, dict):
        return {_tamed(key, depth): _tamed(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | frozenset):
        return tuple([_tamed(item, depth + 1) for item in value])
    return value
