"""Defines the `signal` commands, for signals of the user's own."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from whobroke.cli.options import FILE, Command, config_option, json_option, reads_runs, store_option, with_options
from whobroke.cli.output import say, show

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection
    from whobroke.live.trying import Preview
    from whobroke.model.own_signals import OwnSignal


def _describes_signal(command: Command) -> Command:
    return with_options(
        command,
        click.argument("name"),
        reads_runs,
        click.option("--file", type=FILE, help="A Python file with functions under @whobroke.signal."),
        click.option("--pattern", help="A regular expression. Letter case is ignored."),
        click.option("--question", help="A question for the judge, in plain words."),
        click.option(
            "--ready", type=click.Choice(["supported", "task_done", "user_frustrated"]), help="A ready question."
        ),
        click.option(
            "--bad", multiple=True, metavar="ANSWER", help="The bad answer: yes, no, low, high or a category."
        ),
        click.option("--category", "categories", multiple=True, help="One of the answers that the judge may give."),
        click.option("--scale", type=(int, int), metavar="LOW HIGH", help="The judge answers with a whole number."),
        click.option(
            "--on", type=click.Choice(["agent", "run", "request", "tool"]), help="What it reads.  [default: agent]"
        ),
        click.option("--only", metavar="NAME", help="Only this agent or tool. It may have wildcards."),
        json_option,
    )


def _described(selection: "Selection", name: str, fields: dict[str, Any]) -> "OwnSignal":
    from whobroke.live.trying import own_signal

    file, bad = fields["file"], [each.lower() for each in fields["bad"]]
    beside_settings = file and os.path.relpath(file, Path(selection.settings.file or "").parent)
    return own_signal(name, fields | {"file": beside_settings, "bad": bad[0] if len(bad) == 1 else bad})


def _show(found: "Preview") -> None:
    from whobroke.report.terminal import safe, table

    parts: list[Any] = [safe(line, "bold") for line in found.summary]
    for title, examples in (("Marked:", found.marked), ("Not marked:", found.unmarked)):
        reasons = any(each.reason for each in examples)
        rows = [(e.run[:12], e.where, e.value, safe(e.text), *[safe(e.reason)] * reasons) for e in examples]
        parts += ["", title, table(["=Run", "Of", "Value", "Text", *["The judge's reason"] * reasons], rows)] * bool(
            rows
        )
    show([*parts, *[""] * bool(parts), *map(safe, found.cost)])


@click.command("try")
@_describes_signal
@click.option("--calls", type=click.IntRange(1, 500), default=20, show_default=True, help="How often to ask the judge.")
def try_(selection: "Selection", name: str, calls: int, as_json: bool, **fields: Any) -> None:
    """Show what a new signal NAME would mark in the latest runs, and what it would cost. Nothing is saved."""
    from whobroke.live.trying import preview
    from whobroke.report.jsonout import to_json

    found = preview(selection, name, _described(selection, name, fields), calls)
    selection.progress("", 0, 0)
    print(to_json(found)) if as_json else _show(found)


@click.command()
@_describes_signal
@click.option("--yes", is_flag=True, help="Do not ask before adding a signal that costs money.")
def add(selection: "Selection", name: str, yes: bool, as_json: bool, **fields: Any) -> None:
    """Add the signal NAME to the settings. A running service takes it up at once, and gives it a baseline."""
    from whobroke.cli.output import tell
    from whobroke.live.trying import add_signal, preview

    own, settings = _described(selection, name, fields), selection.settings
    found = preview(selection, name, own, 0)
    selection.progress("", 0, 0)
    for line in (*found.summary, *found.cost):
        tell(line)
    asks = bool(own.in_full.question)
    if asks and not yes and not (sys.stdin.isatty() and click.confirm("Add it?", err=True)):
        raise click.UsageError("Nothing was added. To accept this cost, give --yes.")
    add_signal(settings, name, own)
    then = f"A running service takes it up at once. Without one, run `whobroke check{' --judge' * asks}`."
    say(
        {"name": name, "settings": settings.file, "cost": found.cost},
        [f"Added {name} to {settings.file}.", then],
        as_json,
    )


@click.command("list")
@store_option
@config_option
@json_option
def list_(store: Path | None, config: Path | None, as_json: bool) -> None:
    """List your own signals, and what each judge has spent and found."""
    from whobroke.ingest.privacy import use_settings
    from whobroke.live.judging import judges_in, state_of
    from whobroke.report.blocks import Block, Grid, for_terminal
    from whobroke.report.judges_text import judge_blocks, signal_in_words
    from whobroke.store.database import Store, store_path

    settings, titles = (found := use_settings(config)), judges_in(found)
    opened = Store(store_path(store)) if titles and (store or store_path(store).exists()) else None
    states = {name: state_of(opened, name) for name in titles} if opened else {}
    if as_json:
        say({"signals": settings.signals, "judges": states}, [], as_json)
        return
    blocks: list[Block] = [
        Grid(["Signal", "What it is"], [(name, signal_in_words(own)) for name, own in settings.signals.items()])
    ]
    blocks += [block for name, state in states.items() for block in judge_blocks(titles[name], state, time.time_ns())]
    show(
        list(for_terminal(blocks))
        or ["You have no signals of your own yet. `whobroke signal try --help` shows how to make one."]
    )


@click.group("signal", commands=[try_, add, list_])
def signal_group() -> None:
    """Try, add and list signals of your own."""
