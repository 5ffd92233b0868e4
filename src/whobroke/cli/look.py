"""Defines `runs` and `doctor`, which show what is in the traces."""

import sys
from collections import deque
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

import click

from whobroke.cli.options import BaselineChoice, chooses_baseline, incident_option, json_option, reads_runs
from whobroke.cli.output import show
from whobroke.model.clock import HOUR

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection
    from whobroke.model.run import Run
    from whobroke.model.verdict import IncidentReport


@click.command()
@reads_runs
@click.option("--id", "wanted", metavar="ID", help="Show one run in full, by any of its trace ids or the start of one.")
@click.option(
    "--limit", type=click.IntRange(1), help="Only the latest so many runs.  [default: 50, or all with --json]"
)
@click.option("--finding", metavar="KIND", help="Only runs with this finding, or with `any`.")
@incident_option
@chooses_baseline
@json_option
def runs(
    selection: "Selection",
    wanted: str | None,
    limit: int | None,
    finding: str | None,
    incident_id: str | None,
    choice: BaselineChoice,
    as_json: bool,
) -> None:
    """List the runs in FILES or in a store, in order of their start."""
    from whobroke.model.findings import known_kind
    from whobroke.report.jsonout import to_json
    from whobroke.report.runs_json import run_json
    from whobroke.signals.findings.conversation import findings_after, with_earlier_turns

    if incident_id and (wanted or finding):
        raise click.UsageError("Give --incident without --id and --finding.")
    if incident_id:
        _of_incident(selection, choice.incident(selection, incident_id), limit or (500 if as_json else 20), as_json)
        return
    settings, prices = selection.settings, selection.settings.prices
    passed_over = 0 if wanted or finding or (as_json and not limit) else selection.keep_latest(limit or 50)
    found = _with_id(selection, wanted) if wanted else with_earlier_turns(run for run, _ in selection.runs())
    if finding:
        kind = known_kind(finding, ["any", *settings.findings.kinds], "--finding")
        found = (
            (run, earlier)
            for run, earlier in found
            if any(kind in ("any", each.kind) for each in findings_after(earlier, run, settings))
        )
    if as_json:
        opening = '{"schema_version": 1, "runs": ['
        for number, (run, earlier) in enumerate(deque(found, limit) if limit else found):
            findings_after(earlier, run, settings)
            sys.stdout.write(f"{',' if number else opening}\n{to_json(run_json(run, settings), indent=False)}")
            opening = ""
        print(f'{opening}\n], "skipped": {to_json(selection.reading.skipped, indent=False)}}}')
        return
    from whobroke.report.runs_text import run_detail, run_table

    latest = deque(enumerate(found, passed_over + 1), limit or 50)
    selection.progress("", 0, 0)
    for _, (run, earlier) in latest:
        findings_after(earlier, run, settings)
    if not latest and not finding and selection.reading.setup_traces:
        from whobroke.report.doctor import left_out

        show(left_out(selection.reading, 0))
        return
    if finding and not latest:
        show([f"No run has {'a finding' if kind == 'any' else f'the finding {kind}'}."])
        return
    if wanted and len(latest) == 1:
        show(run_detail(latest[0][1][0], prices))
        return
    total = latest[-1][0] if latest else 0
    count = f"The latest {len(latest)} of {total:,} runs; --limit shows more." if total > len(latest) else ""
    show(
        [
            run_table([run for _, (run, _) in latest], prices),
            "",
            f"{count} --id ID shows one run in full, and `whobroke explain` its likely cause.".strip(),
        ]
    )


def _of_incident(selection: "Selection", incident: "IncidentReport", limit: int, as_json: bool) -> None:
    from whobroke.evals.recorded import incident_runs
    from whobroke.report.jsonout import to_json
    from whobroke.report.runs_json import run_json
    from whobroke.report.runs_text import incident_tables

    bad, healthy = incident_runs(incident, selection, limit)
    selection.progress("", 0, 0)
    if as_json:
        listed = {
            name: [run_json(run, selection.settings) for run in side]
            for name, side in (("runs", bad), ("healthy", healthy))
        }
        print(to_json({"schema_version": 1, "symptom": incident.public.symptom, **listed}))
    else:
        show(incident_tables(incident, bad, healthy))


def _with_id(selection: "Selection", wanted: str) -> Iterator[tuple["Run", tuple["Run", ...]]]:
    """A later turn of a conversation comes with those before it, which takes a second reading."""
    from whobroke.ingest.files import Reading
    from whobroke.signals.findings.conversation import with_earlier_turns

    found = list(selection.with_id(wanted))
    if (
        len(found) == 1
        and found[0].conversation_turn > 1
        and all(Path(str(each)).is_file() or Path(str(each)).is_dir() for each in selection.files)
    ):
        run, again = found[0], copy(selection)
        again.id_prefix, again.since, again.until, again.reading = "", run.start - HOUR, run.end, Reading()
        turns = (each for each in again.source() if each.conversation == run.conversation)
        yield run, next((earlier for each, earlier in with_earlier_turns(turns) if each.id == run.id), ())
    else:
        yield from ((run, ()) for run in found)


@click.command()
@reads_runs
@json_option
def doctor(selection: "Selection", as_json: bool) -> None:
    """Say what the traces in FILES or in a store show, what was assumed, and how to add the rest."""
    from whobroke.batch.histories import survey_all
    from whobroke.report.doctor import examine, render
    from whobroke.report.jsonout import to_json

    surveys = survey_all((run for run, _ in selection.runs()), selection.settings)
    checkup = examine(surveys, selection.reading, selection.settings)
    selection.progress("", 0, 0)
    if as_json:
        print(to_json(checkup))
    else:
        show(render(checkup))
