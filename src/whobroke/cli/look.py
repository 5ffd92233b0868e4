"""`runs` and `doctor`: what is in the traces."""

import sys
from collections import deque
from typing import TYPE_CHECKING

import click

from whobroke.cli.options import json_option, reads_runs
from whobroke.cli.output import show

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection


@click.command()
@reads_runs
@click.option("--id", "wanted", metavar="ID", help="Show one run in full, by any of its trace ids or the start of one.")
@click.option(
    "--limit", type=click.IntRange(1), help="Only the latest so many runs.  [default: 50, or all with --json]"
)
@click.option("--finding", metavar="KIND", help="Only runs with this finding, or with `any`.")
@json_option
def runs(selection: "Selection", wanted: str | None, limit: int | None, finding: str | None, as_json: bool) -> None:
    """List the runs in FILES or in a store, in order of their start."""
    from whobroke.measure.findings import findings_of
    from whobroke.model.findings import known_kind
    from whobroke.report.jsonout import to_json
    from whobroke.report.runs_json import run_json

    settings, prices = selection.settings, selection.settings.prices
    passed_over = 0 if wanted or finding or (as_json and not limit) else selection.keep_latest(limit or 50)
    found = selection.with_id(wanted) if wanted else (run for run, _ in selection.runs())
    if finding:
        kind = known_kind(finding, ["any", *settings.findings.kinds], "--finding")
        found = (run for run in found if any(kind in ("any", each.kind) for each in findings_of(run, settings)))
    if as_json:
        opening = '{"schema_version": 1, "runs": ['
        for number, run in enumerate(deque(found, limit) if limit else found):
            sys.stdout.write(f"{',' if number else opening}\n{to_json(run_json(run, settings), indent=False)}")
            opening = ""
        print(f'{opening}\n], "skipped": {to_json(selection.reading.skipped, indent=False)}}}')
        return
    from whobroke.report.runs_text import run_detail, run_table

    latest = deque(enumerate(found, passed_over + 1), limit or 50)
    selection.progress("", 0, 0)
    for _, run in latest:
        findings_of(run, settings)
    if finding and not latest:
        show([f"No run has {'a finding' if kind == 'any' else f'the finding {kind}'}."])
        return
    if wanted and len(latest) == 1:
        show(run_detail(latest[0][1], prices))
        return
    total = latest[-1][0] if latest else 0
    count = f"The latest {len(latest)} of {total:,} runs; --limit shows more." if total > len(latest) else ""
    show(
        [
            run_table([run for _, run in latest], prices),
            "",
            f"{count} --id ID shows one run in full, and `whobroke explain` its likely cause.".strip(),
        ]
    )


@click.command()
@reads_runs
@json_option
def doctor(selection: "Selection", as_json: bool) -> None:
    """Say what the traces in FILES or in a store show, what was assumed, and how to add the rest."""
    from whobroke.loop.histories import survey_all
    from whobroke.report.doctor import examine, render
    from whobroke.report.jsonout import to_json

    surveys = survey_all((run for run, _ in selection.runs()), selection.settings)
    checkup = examine(surveys, selection.reading, selection.settings)
    selection.progress("", 0, 0)
    if as_json:
        print(to_json(checkup))
    else:
        show(render(checkup))
