"""Makes untrusted text safe to show."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Final

# Control characters, bidirectional overrides, line separators and halves of surrogate pairs.
_UNSAFE: Final = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line in which nothing can act on a terminal."""
    return _UNSAFE.sub(lambda found: " " if found[0] in "\t\r\n" else "\ufffd", text)


def same_name(typed: str, name: str) -> bool:
    """Apart from letter case, Unicode form, and spaces or a full stop around it."""
    return typed == name or _folded(typed) == _folded(name)


@lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(" .")


def same_data(data: Any) -> str:
    """Equal for data that differs only in the order of its keys."""
    try:
        return data if type(data) is str else json.dumps(data, sort_keys=True, default=str)
    except (TypeError, ValueError, RecursionError):
        return str(id(data))


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def short_id(*parts: object) -> str:
    return hashlib.sha256("\n".join(map(str, parts)).encode(errors="replace")).hexdigest()[:8]


def digest_of(name: str) -> int:
    """A positive number of 63 bits, which is the same on every machine."""
    return int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest()) >> 1 or 1


def share_of_name(name: str) -> float:
    """From 0 to 1, spread evenly, and the same on every machine."""
    return int(short_id("share", name), 16) / 16**8


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listing(names: Sequence[str], most: int = 6) -> str:
    """Names as a person would list them: "a, b and c"."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def amount(value: float | None, unit: str) -> str:
    """A figure in its unit, as a person would write it."""
    if value is None:
        return "unknown"
    match unit:
        case "share":
            return f"{value:.1%}" if 0 < value < 0.1 or 0.9 < value < 1 else f"{value:.0%}"
        case "seconds":
            if 0 < value < 0.0095:
                return f"{value * 1000:.0f} ms" if value >= 0.001 else "under 1 ms"
            return f"{value:.2f} s" if value < 10 else f"{value:,.0f} s"
        case "usd":
            return f"${value:,.2f}" if value >= 0.1 or not value else f"${float(f'{value:.2g}'):.8f}".rstrip("0")
        case "tokens" | "size" if value >= 10:
            return f"{value:,.0f}"
        case _:
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
