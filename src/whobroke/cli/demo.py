"""Defines `demo`, which shows the whole loop on simulated traces."""

import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from whobroke.cli.check import print_report
from whobroke.cli.options import json_option
from whobroke.cli.output import progress_bar, say, show

if TYPE_CHECKING:
    from whobroke.demo.story import Story
    from whobroke.model.verdict import Report


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="whobroke-demo",
    show_default=True,
    help="Where to leave the traces and the report.",
)
@click.option("--serve", is_flag=True, help="Send the weeks to a real service, with a local webhook for its alert.")
@click.option("--port", type=click.IntRange(0, 65535), default=4318, show_default=True, help="With --serve: its port.")
@click.option("--exit", "then_exit", is_flag=True, help="With --serve: stop once the alert has come.")
@json_option
def demo(out: Path, serve: bool, port: int, then_exit: bool, as_json: bool) -> None:
    """Simulate three weeks of a system that breaks, find the cause, and prove the fix. Needs no key or network."""
    from whobroke.demo import live
    from whobroke.demo.story import tell, tell_without_scores
    from whobroke.demo.travel_desk import record

    traces, html, progress = out / "traces.jsonl.gz", out / "report.html", progress_bar()
    out.mkdir(parents=True, exist_ok=True)
    if not (earlier := live.earlier_incident(out) if serve else None):
        click.echo("Recording three simulated weeks of a travel desk with five agents, then checking them.\n", err=True)
        record(traces, progress)
    if serve:
        _serve(traces, port, earlier, then_exit, as_json)
        return
    story = tell(traces, progress)
    unscored = tell_without_scores(second := out / "no-scores.jsonl.gz", progress)
    progress("", 0, 0)
    more = {"rulings": story.rulings, "fixes": story.fixes, "without_scores": [e.public for e in unscored.incidents]}
    print_report(report := story.report, html, as_json, dict(more))
    if not as_json:
        _print_fixes(story)
        _print_unscored(unscored)
    file = shlex.quote(str(traces))
    failing = [
        f"runs {file} --id {run[:12]}" for incident in report.incidents[:1] for run in incident.examples["after"][:1]
    ]
    victims = [f"explain {file} --agent {each.fix.component}" for each in story.rulings[:1]]
    later = f"fix status {file} {shlex.quote(str(story.later))} --decisions {shlex.quote(str(story.decisions))}"
    commands = [f"check {file}", *failing, *victims, later, f"check {shlex.quote(str(second))}"]
    commands += ["doctor YOUR_TRACES", "check YOUR_TRACES", "demo --serve"]
    click.echo(f"\nThe data is simulated. The first report, with charts, is in {html}. Try next:", err=as_json)
    click.echo("\n".join(f"  whobroke {command}" for command in commands), err=as_json)


def _print_fixes(story: "Story") -> None:
    from whobroke.report.blocks import for_terminal
    from whobroke.report.fix_text import fix_blocks, ruling_blocks

    scenes = ("Someone proposes a stronger model for an agent that fails.", "So the old prompt is put back instead.")
    for scene, ruling in zip(scenes, story.rulings, strict=False):
        kept = f"It is kept in {story.decisions}." * ruling.started
        blocks = ruling_blocks(ruling.fix, ruling.started, ruling.refusals, ruling.monthly_cost, kept)
        show(["", scene, "", *for_terminal(blocks)])
    for fix in story.fixes:
        show(["", "Two more simulated days go by.", "", *for_terminal(list(fix_blocks(fix)))])


def _print_unscored(report: "Report") -> None:
    from whobroke.report.check_text import render_incident

    scene = "Here is a second simulated system. It has no scores, and its fault causes no error and no delay."
    show(["", scene, "", *(part for incident in report.incidents for part in render_incident(incident))])


def _serve(traces: Path, port: int, earlier: str | None, then_exit: bool, as_json: bool) -> None:
    """`earlier` is the incident of an earlier demo, whose store is then served as it was left."""
    from whobroke.demo import live

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit(0))
    with live.webhook() as (url, alerts), live.service(traces.parent, port, url) as (address, process):
        if earlier:
            kept = f"The demo in {traces.parent} is as you left it. To start again, delete that folder."
            say({"incident": earlier, "link": (link := f"{address}/incidents/{earlier}")}, [kept, link], as_json)
        else:
            click.echo(f"Sending them over OTLP to a service at {address}, whose alerts go to {url}\n", err=True)
            live.replay(traces, address, progress := progress_bar())
            progress("", 0, 0)
            alert = live.first_alert(alerts)
            lines = [f"The webhook received a {alert['severity']} alert, from simulated data:", "", alert["title"]]
            say(alert, [*lines, *(f"  {line}" for line in (*alert["evidence"], alert["link"]))], as_json)
        sys.stdout.flush()
        if not then_exit:
            click.echo("\nThe service keeps running, so that you can open the link. Ctrl-C stops it.", err=True)
            process.wait()
