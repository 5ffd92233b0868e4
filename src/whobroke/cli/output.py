"""Prints results to standard output. Progress and warnings go to standard error."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Final

import click

from whobroke.ingest.privacy import outgoing
from whobroke.model.errors import Skipped
from whobroke.model.text import plural, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_QUIET_FOR: Final = 1.0


def progress_bar() -> Callable[[str, int, int], None]:
    """One line that is redrawn, and only in a terminal. An empty stage clears it."""
    due = time.monotonic() + _QUIET_FOR

    def show(stage: str, done: int, total: int) -> None:
        nonlocal due
        if not stage:
            click.echo("\r".ljust(64) + "\r", err=True, nl=False)
        elif time.monotonic() >= due:
            due, share = time.monotonic() + 0.2, min(1.0, done / total) if total else None
            text = f"{done >> 20:,} MiB" if share is None else f"[{'#' * round(24 * share):<24}] {share:.0%}"
            click.echo(f"\r{stage} {text}".ljust(64), err=True, nl=False)

    return show if sys.stderr.isatty() else lambda *_: None


def show(parts: "Iterable[RenderableType]") -> None:
    """Strings are our own; anything from a trace must already be `safe`."""
    from whobroke.report.terminal import console

    screen = console()
    with screen.capture() as captured:
        for part in parts:
            screen.print(part, crop=False)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def say(fields: Mapping[str, object], lines: Iterable[str], as_json: bool) -> None:
    """A short result, in either form."""
    from whobroke.report.jsonout import to_json

    print(
        to_json({"schema_version": 1, **fields}) if as_json else "\n".join(printable(outgoing(line)) for line in lines)
    )


def warn_of_skipped(skipped: Skipped) -> None:
    if skipped.count:
        click.echo(f"whobroke: skipped {plural(skipped.count, 'record')} that could not be used:", err=True)
        for example in skipped.examples[:5]:
            tell(f"  in {example}")


def tell(text: str) -> None:
    """One line on standard error."""
    click.echo(printable(outgoing(text)), err=True)
