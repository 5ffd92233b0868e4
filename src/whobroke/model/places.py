"""Defines where traces can lie: in a file or folder, or behind a URL."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias


@dataclass(frozen=True)
class Url:
    address: str

    def __str__(self) -> str:
        """Without any password or signature in it."""
        return re.sub(r"(?<=://)[^/]*@|\?[^/]*=.*", "", self.address)


Place: TypeAlias = Path | Url


class Entry(NamedTuple):
    """One file or object."""

    place: Place
    size: int
    """0 for a pipe."""
    named: bool = False
    """The user asked for this very one, and not for the folder around it."""
    version: str = ""
    """An object that is written again gets another."""

    @property
    def name(self) -> str:
        return "standard input" if str(self.place) == "-" else str(self.place)


def is_url(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+]+://", text))
