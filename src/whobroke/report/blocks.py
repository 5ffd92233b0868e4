"""Describes a report as a few kinds of block, so that the terminal and Markdown say the same."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from whobroke.ingest.privacy import outgoing
from whobroke.model.text import printable, shorten

if TYPE_CHECKING:
    from rich.console import RenderableType


class Headline(NamedTuple):
    word: str
    text: str
    style: str = "bold"


class Facts(NamedTuple):
    rows: Sequence[tuple[str, Sequence[str]]]
    """A heading with its lines. One with no lines is left out."""


class Grid(NamedTuple):
    titles: Sequence[str]
    """As for `terminal.table`."""
    rows: Sequence[Sequence[object]]


Block: TypeAlias = Headline | Facts | Grid


def filled(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        block = Facts([row for row in block.rows if row[1]]) if isinstance(block, Facts) else block
        if isinstance(block, Headline) or block.rows:
            yield block


def for_terminal(blocks: Sequence[Block]) -> "Iterator[RenderableType]":
    from whobroke.report.terminal import fields, lines, safe, table

    for number, block in enumerate(filled(blocks)):
        yield from [""] * bool(number)
        match block:
            case Headline(word, text, style):
                yield safe(word, style) + safe(f"  {text}")
            case Facts(rows):
                yield fields((title, lines(safe(line, width=1200) for line in said)) for title, said in rows)
            case Grid(titles, rows):
                yield table(titles, rows)


def markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for block in filled(blocks):
        match block:
            case Headline(word, text, _):
                parts.append(f"### {escaped(word)}: {escaped(text)}")
            case Facts(rows):
                parts.append(
                    "\n".join(f"- **{escaped(title)}**: {'<br>'.join(map(escaped, said))}" for title, said in rows)
                )
            case Grid(titles, rows):
                rule = ["--:" if title[:1] == ">" else "---" for title in titles]
                cells = [
                    [escaped(title.lstrip(">=")) for title in titles],
                    rule,
                    *([escaped(c) for c in row] for row in rows),
                ]
                parts.append("\n".join(f"| {' | '.join(row)} |" for row in cells))
    return "\n\n".join(parts) + "\n\n"


def escaped(text: object) -> str:
    """No markup, and no address or mention that would turn into a link by itself."""
    flat = re.sub(r"[\\`*_\[\]<>|~&#!$]", r"\\\g<0>", printable(shorten(outgoing(str(text)), 1200)))
    return re.sub(r"(?i)@|:(?=/)|www(?=\.)", "\\g<0>\u200b", flat)
