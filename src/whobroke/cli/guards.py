"""Defines `guard try`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from whobroke.cli.gates import dollars, present
from whobroke.cli.options import condition, json_option, reads_runs

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection


def edge(text: str) -> tuple[str, str]:
    sender, _, receiver = (part.strip() for part in text.replace("->", ",").replace(">", ",").partition(","))
    if not (sender and receiver) or "," in receiver:
        raise ValueError(f"{text!r} is not of the form SENDER,RECEIVER.")
    return sender, receiver


@click.group()
def guard() -> None:
    """Choose the limits for `whobroke.guard`."""


@guard.command("try")
@reads_runs
@click.option("--max-hops", type=click.IntRange(0), help="Hand-offs in a run.")
@click.option("--edge", "edges", type=edge, multiple=True, metavar="SENDER,RECEIVER", help="Allow only these.")
@click.option("--max-rounds", type=click.IntRange(1), help="Times that work may go round with no new tool call.")
@click.option("--max-same-calls", type=click.IntRange(1), help="Calls to a tool with the same arguments.")
@click.option("--budget-usd", type=dollars, help="Money for a run.")
@click.option("--budget-tokens", type=click.IntRange(0), help="Tokens for a run.")
@click.option("--budget-seconds", type=click.FloatRange(0, 1e9), help="Time for a run.")
@click.option("--writes", type=condition, multiple=True, metavar="TOOL=RECORD", help="Such as refund=customer:{id}.")
@click.option(
    "--contracts", type=click.Path(exists=True, path_type=Path), help="Hold hand-offs to those in this folder."
)
@json_option
def try_(selection: "Selection", as_json: bool, **given: Any) -> None:
    """Show what limits would have stopped and saved in the runs of FILES or a store. Options override [guard]."""
    import msgspec

    from whobroke.guard import Guard
    from whobroke.improve.trying_limits import try_limits
    from whobroke.model.limits import Limits
    from whobroke.report.guard_text import trial_blocks

    settings = selection.settings
    limits = msgspec.to_builtins(settings.guard or Limits())
    given["writes"] = limits["writes"] | dict(given["writes"])
    limits |= {name: value for name, value in given.items() if value not in (None, ())} | {"leases": None}
    try:
        tried = Guard(**limits | {"watch_only": True}, prices=settings.prices)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    trial = try_limits((run for run, _ in selection.runs()), tried, settings)
    selection.progress("", 0, 0)
    present(trial, trial_blocks(trial, has_limits=tried.limits != Limits(watch_only=True)), as_json)
