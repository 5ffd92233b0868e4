"""Defines the command line. A command parses, calls and prints, and imports what it needs only when it runs."""

import gc
import os
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, Final

import click

_COMMANDS: Final = {
    "demo": ("demo", "Watch a simulated system break, and find the cause."),
    "check": ("check", "Find what has got worse, and which component is to blame."),
    "runs": ("look", "List runs, or show one."),
    "doctor": ("look", "Say what these traces let whobroke see."),
    "baseline": ("baseline", "Learn thresholds, as a file for version control."),
    "signal": ("signals:signal_group", "Try, add and list signals of your own."),
    "explain": ("explain", "Explain one run, an agent or an incident."),
    "hypothesis": ("hypotheses", "Decide about what `explain --llm` suggested."),
    "incident": ("decide", "List, acknowledge, silence or accept an incident."),
    "change": ("decide", "Report a deploy, a migration or a failed job."),
    "deploy": ("deploys", "See whether a deploy did harm, or wait for its verdict."),
    "fix": ("fixes", "Start a fix, and see whether it worked."),
    "contract": ("contracts", "Learn and verify what agents hand to each other."),
    "replay": ("replay", "Run recorded cases again, with one part changed."),
    "eval": ("evals:eval_group", "Run suites, compare results and calibrate judges."),
    "guard": ("guards", "Try limits on recorded runs."),
    "review": ("review", "Review the architecture, and propose a simpler one."),
    "serve": ("serve", "Receive traces, send alerts and serve the web pages."),
    "import": ("store:import_", "Add files of traces and scores to a store."),
    "pull": ("pull", "Fetch traces from another tool or a bucket."),
    "store": ("store:store_group", "Look after a store."),
    "alert": ("serve", "Try the alert routes."),
    "mcp": ("serve", "Answer a coding assistant's questions about a store."),
}


class _Commands(Mapping[str, click.Command]):
    def __getitem__(self, name: str) -> click.Command:
        module, _, function = _COMMANDS[name][0].partition(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), function or name)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class _Group(click.Group):
    """It lists its commands without loading them."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


_commands: Final[Any] = _Commands()


@click.group(cls=_Group, commands=_commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="whobroke")
def cli() -> None:
    """Find which component of a multi-agent system broke, from its OpenTelemetry traces.

    Exit status: 0 if all is well, 1 if an incident is open or a gate failed, 2 for bad input.
    """


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The matrices are small, and idle threads spin.
    gc.set_threshold(2_000_000)  # Spans are many, long-lived and free of cycles.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        cli(prog_name="whobroke")
    except Exception as error:
        _fail(error)


def _fail(error: Exception) -> None:
    import traceback

    from whobroke.cli.output import tell
    from whobroke.model.errors import InputError

    if isinstance(error, InputError):
        problem, remedy = f"{error.place}: {error.cause}", error.remedy
    elif isinstance(error, OSError):
        problem, remedy = (
            f"{error.filename or 'error'}: {error.strerror}",
            "Check the path, its rights and the free space.",
        )
    else:  # Python would exit with 1, which scripts read as an open incident.
        for line in "".join(traceback.format_exception(error)).splitlines():
            tell(line)
        click.echo("whobroke: this is a fault in whobroke itself, and no verdict was reached.", err=True)
        sys.exit(3)
    tell(f"whobroke: {problem}")
    tell(f"  {remedy}")
    sys.exit(2)
