"""`demo`: the whole path, on simulated traces."""

import shlex
from pathlib import Path

import click

from whobroke.cli.check import print_report
from whobroke.cli.options import json_option
from whobroke.cli.output import progress_bar


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="whobroke-demo",
    show_default=True,
    help="Where to leave the traces and the report.",
)
@json_option
def demo(out: Path, as_json: bool) -> None:
    """Simulate three weeks of a system that breaks, and find the cause. Needs no key or network."""
    from whobroke.demo.travel_desk import record
    from whobroke.ingest.selection import Selection
    from whobroke.loop.check import Plan, build_report, replay_all
    from whobroke.loop.histories import gather
    from whobroke.model.settings import Settings

    traces, html, progress = out / "traces.jsonl.gz", out / "report.html", progress_bar()
    out.mkdir(parents=True, exist_ok=True)
    click.echo("Recording three simulated weeks of a travel desk with five agents, then checking them.\n", err=True)
    record(traces, progress)
    selection = Selection([traces], Settings(), progress=progress)
    histories, plan = gather(selection.runs(), selection.settings), Plan()
    replays = replay_all(histories, selection.settings, plan, progress)
    report = build_report(histories, replays, plan, selection.reading.skipped, charts=True)
    progress("", 0, 0)
    print_report(report, html, as_json)
    file = shlex.quote(str(traces))
    failing = [
        f"runs {file} --id {run[:12]}" for incident in report.incidents[:1] for run in incident.examples["after"][:1]
    ]
    commands = [f"check {file}", *failing, "doctor YOUR_TRACES", "check YOUR_TRACES"]
    click.echo(f"\nThe data is simulated. The same report, with charts, is in {html}. Try next:", err=as_json)
    click.echo("\n".join(f"  whobroke {command}" for command in commands), err=as_json)
