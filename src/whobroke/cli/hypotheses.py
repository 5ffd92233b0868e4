"""Defines `hypothesis accept` and `reject`."""

import time
from pathlib import Path

import click

from whobroke.cli.options import Command, config_option, decisions_option, json_option, store_option, with_options
from whobroke.cli.output import say


@click.group()
def hypothesis() -> None:
    """Decide about what `explain --llm` suggested."""


def _decides(command: Command) -> Command:
    reason = click.option("--reason", required=True, help="What shows it, such as the result of its test.")
    name = click.argument("name", metavar="ID")
    return with_options(command, name, reason, store_option, decisions_option, config_option, json_option)


@hypothesis.command()
@_decides
def accept(name: str, reason: str, store: Path | None, decisions: Path, config: Path | None, as_json: bool) -> None:
    """Record that it is right. Reports then show it, and the fix gate lets a fix to its component through."""
    _record(True, name, reason, store, decisions, config, as_json)


@hypothesis.command()
@_decides
def reject(name: str, reason: str, store: Path | None, decisions: Path, config: Path | None, as_json: bool) -> None:
    """Record that it is wrong. This also takes an acceptance back."""
    _record(False, name, reason, store, decisions, config, as_json)


def _record(
    accepted: bool, name: str, reason: str, store: Path | None, file: Path, config: Path | None, as_json: bool
) -> None:
    """Where the hypothesis is: in the decisions file, or else in the store."""
    from whobroke.batch import decisions
    from whobroke.ingest.privacy import use_settings
    from whobroke.live.intake import Intake
    from whobroke.model.change import Decisions, Opinion
    from whobroke.model.clock import to_datetime
    from whobroke.store import reported
    from whobroke.store.database import Store, store_path
    from whobroke.verdict.hypotheses import find_hypothesis, seen

    if not reason.strip():
        raise click.UsageError("--reason may not be empty.")
    known, opened = decisions.read_decisions(file), None
    if store or (store_path(None).exists() and all(each.id != name.strip().lower() for each in known.hypothesis)):
        known = reported.decisions(opened := Store(store_path(store)))
    found = find_hypothesis(known, name)
    opinion = Opinion(found.id, to_datetime(time.time_ns()), accepted, reason.strip())
    if opened:
        Intake(opened, use_settings(config).privacy).decide([opinion])
    else:
        decisions.record(file, opinion)
    now = seen(found, Decisions(opinion=[opinion]))
    say({"hypothesis": now}, [now.words, f"It is kept in {opened.path if opened else file}."], as_json)
