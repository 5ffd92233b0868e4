"""Defines `fix start`, `status` and `rollback`."""

import sys
import time
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from whobroke.cli.gates import present
from whobroke.cli.options import BaselineChoice, Command, chooses_baseline, json_option, reads_runs
from whobroke.cli.output import say
from whobroke.model.change import FixKind
from whobroke.model.clock import time_argument

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection
    from whobroke.model.verdict import FixReport

at_option = click.option(
    "--at", type=time_argument, metavar="TIME", help="When it takes effect.  [default: now, or where old runs end]"
)


@click.group()
def fix() -> None:
    """Make one change to one component, and have it judged. Give the FILES or store, and the options, of `check`."""


@fix.command()
@click.argument("incident_id", metavar="INCIDENT")
@reads_runs
@click.option("--component", required=True, metavar="NAME", help="The agent, tool or model that is changed.")
@click.option("--kind", required=True, type=click.Choice(get_args(FixKind), case_sensitive=False))
@at_option
@click.option("--note", default="", help="What is changed.")
@click.option("--model", metavar="NAME", help="With --kind model: the new model, to price it.")
@click.option("--expect", multiple=True, metavar="PATTERN", help="Metrics that may get worse, such as cost.")
@click.option("--override", metavar="REASON", help="Go ahead though the gate refuses.")
@click.option("--dry-run", is_flag=True, help="Only ask the gate.")
@chooses_baseline
@json_option
def start(
    selection: "Selection",
    incident_id: str,
    component: str,
    kind: FixKind,
    at: int | None,
    note: str,
    model: str | None,
    expect: tuple[str, ...],
    override: str | None,
    dry_run: bool,
    choice: BaselineChoice,
    as_json: bool,
) -> None:
    """Record a fix for INCIDENT, or exit 1 with the reason if the gate refuses it."""
    from whobroke.report.fix_text import ruling_blocks
    from whobroke.verdict.proposals import Proposal, rule

    if override is not None and not override.strip():
        raise click.UsageError("--override needs a reason.")
    if model and kind != "model":
        raise click.UsageError("--model goes with --kind model.")
    judged, kept = choice.judged(selection), ""
    proposal = Proposal(incident_id, component, kind, at, note, model, expect, (override or "").strip())
    ruling = rule(judged, proposal, time.time_ns())
    allowed, ruling.started = ruling.started, ruling.started and not dry_run
    if ruling.started:
        kept = choice.keep(selection, ruling.fix, judged.decided)
    present(ruling, ruling_blocks(ruling.fix, allowed, ruling.refusals, ruling.monthly_cost, kept), as_json)
    sys.exit(not allowed)


@fix.command()
@reads_runs
@chooses_baseline
@click.option("--require-evidence", is_flag=True, help="Exit 1 if a recorded fix is being watched, or has failed.")
@json_option
def status(selection: "Selection", choice: BaselineChoice, require_evidence: bool, as_json: bool) -> None:
    """List the fixes with their verdicts, and the changes seen in a culprit."""
    report = choice.judged(selection).report
    _show(report.fixes, as_json)
    latest = {each.incident: each.state for each in report.fixes if each.recorded}
    sys.exit(require_evidence and not {"watching", "failed"}.isdisjoint(latest.values()))


def _name_or_file(command: Command) -> Command:
    """Where FIX is left out, the first file has taken its place."""

    @wraps(command)
    def wrapper(name: str | None, files: tuple[Path, ...], **rest: Any) -> None:
        if name and not rest["store"] and (name == "-" or Path(name).exists()):
            files, name = (Path(name), *files), None
        command(name=name, files=files, **rest)

    return wrapper


@fix.command()
@click.argument("name", metavar="[FIX]", required=False)
@_name_or_file
@reads_runs
@at_option
@click.option("--reason", default="no reason given", help="Why it is undone.")
@click.option("--no-hook", is_flag=True, help="It is undone already, so do not run the rollback hook.")
@chooses_baseline
@json_option
def rollback(
    selection: "Selection",
    name: str | None,
    at: int | None,
    reason: str,
    no_hook: bool,
    choice: BaselineChoice,
    as_json: bool,
) -> None:
    """Record that a fix is undone, after running the rollback hook if one is set.

    FIX is its id, its incident's id or its component. It may be left out if only one fix is in question.
    """
    from whobroke.live.rollbacks import rollback_of, run_hook
    from whobroke.verdict.incidents import undo
    from whobroke.verdict.proposals import fix_to_undo

    judged = choice.judged(selection)
    chosen = fix_to_undo(judged, name)
    decision = rollback_of(chosen, judged.report.now, at, reason, time.time_ns())
    if selection.settings.fixes.rollback and not no_hook and (problem := run_hook(selection.settings, chosen)):
        say(
            {"fixes": [chosen], "hook": problem},
            [f"The rollback hook failed, so nothing is recorded: {problem}"],
            as_json,
        )
        sys.exit(1)
    kept = choice.keep(selection, decision)
    undo(chosen, decision)
    undone = (
        "The hook has undone it." if selection.settings.fixes.rollback and not no_hook else "Undo it, if you have not."
    )
    say(
        {"fixes": judged.report.fixes},
        [f"Recorded the rollback of {chosen.id}, to {chosen.component}. {undone} {kept}"],
        as_json,
    )


def _show(fixes: "list[FixReport]", as_json: bool) -> None:
    from whobroke.report.blocks import Headline
    from whobroke.report.fix_text import fix_blocks

    blocks = [block for each in fixes[-20:] for block in fix_blocks(each)]
    none = Headline("NO FIXES", "None is recorded, and no change was seen in a culprit.")
    present({"schema_version": 1, "fixes": fixes}, blocks or [none], as_json)
