"""Prints to the terminal.

All text passes through `safe`, so nothing from a trace can act on a terminal or a CI runner.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Final

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from whobroke.ingest.privacy import outgoing
from whobroke.model.text import printable, shorten
from whobroke.text.words import normal, split_at

COLOURS: Final = {"critical": "bold red", "degraded": "bold yellow", "nominal": "bold green", "unknown": "bold"}
_RUNNER_COMMAND: Final = re.compile(r"(?<!\S):(?=:)|#(?=#\[)")


def safe(text: object, style: str = "", width: int = 600) -> Text:
    return Text(_RUNNER_COMMAND.sub(r"\g<0> ", printable(shorten(outgoing(str(text)), width))), style)


def marked(text: str, marks: Iterable[str]) -> Text:
    """The marked words stand between » and «, so that they also show where there is no colour."""
    parts = split_at(safe(" ".join(text.split()), width=1000).plain, [normal(outgoing(each)) for each in marks])
    return Text.assemble(*((f"»{part}«", "bold yellow") if is_mark else part for part, is_mark in parts))


def console() -> Console:
    screen = Console(highlight=False, markup=False, emoji=False)
    screen.width = min(screen.width, 130) if screen.is_terminal else max(screen.width, 110)
    return screen


def lines(parts: Iterable[Text]) -> Text:
    return Text("\n").join(parts)


def fields(rows: Iterable[tuple[str, RenderableType | None]]) -> RenderableType:
    """Headings on the left and their content on the right. Empty ones are left out, and strings made safe."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for title, content in rows:
        if content:
            grid.add_row(safe(title), safe(content, width=2000) if isinstance(content, str) else content)
    return Padding(grid, (0, 0, 0, 2), expand=False)


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> RenderableType:
    """A title that starts with ">" is a column of figures, and one with "=" is never wrapped."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in titles:
        grid.add_column(
            safe(title.lstrip(">=")),
            justify="right" if title[:1] == ">" else "left",
            no_wrap=title[:1] in (">", "="),
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else safe(cell, width=200) for cell in row))
    return Padding(grid, (0, 0, 0, 2), expand=False)
