"""`incident accept` and `change`: what people decide, and what they changed."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from whobroke.cli.options import BaselineChoice, chooses_baseline, decisions_option, json_option, reads_runs, time
from whobroke.model.clock import to_datetime
from whobroke.model.errors import InputError
from whobroke.model.text import listing, printable

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection
    from whobroke.model.change import Acceptance, Announcement


@click.group()
def incident() -> None:
    """Decide about an incident."""


@incident.command()
@click.argument("incident_id", metavar="ID")
@reads_runs
@chooses_baseline
@click.option("--reason", default="meant", help="Why the new level is right.")
@json_option
def accept(selection: "Selection", incident_id: str, choice: BaselineChoice, reason: str, as_json: bool) -> None:
    """Take an incident's new level as normal, for the metrics that it moved and from its onset.

    Give the FILES and the baseline option with which `check` showed the incident.
    """
    from whobroke.loop.accepting import acceptance
    from whobroke.loop.check import replay_all

    histories, plan = choice.load(selection)
    replays = replay_all(histories, selection.settings, plan, selection.progress)
    found = {each.id: (replay, each) for replay in replays for each in replay.state.open}
    if incident_id.lower() not in found:
        remedy = (
            f"Open here: {listing(list(found))}."
            if found
            else "None is open here. Give the same files and options as to `check`."
        )
        raise InputError("incident accept", f"no open incident has the id {incident_id!r}", remedy)
    replay, chosen = found[incident_id.lower()]
    decision = acceptance(chosen, replay.table.workflow, replay.now, reason)
    selection.progress("", 0, 0)
    _record(
        choice.decisions,
        decision,
        f"Accepted {decision.incident}. Now normal: {listing(list(decision.metrics), 8)}.",
        as_json,
    )


@click.command()
@click.argument("note")
@click.option("--component", default="", help="The agent, tool or model that changed.  [default: the whole workflow]")
@click.option("--workflow", default="", help="[default: every workflow that has the component]")
@click.option(
    "--kind",
    type=click.Choice(["deploy", "migration", "failed-job"], case_sensitive=False),
    default="deploy",
    show_default=True,
)
@click.option("--at", type=time, metavar="TIME", help="When it took or will take effect.  [default: now]")
@click.option(
    "--expect", multiple=True, metavar="PATTERN", help="Metrics that it is meant to move, such as cost or latency."
)
@decisions_option
@json_option
def change(
    note: str,
    component: str,
    workflow: str,
    kind: Literal["deploy", "migration", "failed-job"],
    at: int | None,
    expect: tuple[str, ...],
    decisions: Path,
    as_json: bool,
) -> None:
    """Report a change that the traces do not show, or announce what one is expected to move."""
    from whobroke.model.change import Announcement
    from whobroke.monitor.rules import refuse_unmatched

    refuse_unmatched([pattern for pattern in expect if not {"/", "*"} & set(pattern)], [], "--expect")
    moment = (to_datetime(at) if at else datetime.now(UTC)).replace(microsecond=0)
    message = f"Recorded a {kind} of {component or 'the whole workflow'} at {moment:%Y-%m-%d %H:%M} UTC."
    _record(decisions, Announcement(moment, kind, note, component, workflow, expect), message, as_json)


def _record(path: Path, decision: "Acceptance | Announcement", message: str, as_json: bool) -> None:
    import msgspec

    from whobroke.loop.decisions import record
    from whobroke.report.jsonout import to_json

    record(path, decision)
    fields = {"schema_version": 1, **msgspec.structs.asdict(decision)}
    print(to_json(fields) if as_json else printable(f"{message} It is kept in {path}; commit that file."))
