"""`check`: what broke?"""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from whobroke.cli.options import BaselineChoice, chooses_baseline, json_option, reads_runs, store_of
from whobroke.cli.output import show

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection
    from whobroke.model.verdict import Report


@click.command()
@reads_runs
@chooses_baseline
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write the report as one HTML file.")
@click.option(
    "--fail-on",
    type=click.Choice(["degraded", "critical"], case_sensitive=False),
    default="degraded",
    show_default=True,
    help="Exit 1 only for incidents this severe.",
)
@click.option(
    "--metric",
    "patterns",
    multiple=True,
    metavar="PATTERN",
    help="Exit 1 only for incidents that breach such a metric.",
)
@click.option("--require-evidence", is_flag=True, help="Also exit 1 if a workflow has too few runs to judge.")
@json_option
def check(
    selection: "Selection",
    choice: BaselineChoice,
    html: Path | None,
    fail_on: str,
    patterns: tuple[str, ...],
    require_evidence: bool,
    as_json: bool,
) -> None:
    """Find what has got worse in FILES or in a store, and trace it to one component.

    With no baseline option, the baseline is ./whobroke-thresholds.toml, or else each workflow's first 14 days.
    On a whole store, it also brings incidents up to date and sends alerts, unless the service is running.
    """
    from whobroke.loop.check import all_metrics, build_report, fails_gate, replay_all
    from whobroke.loop.linking import add_links
    from whobroke.monitor.rules import refuse_unmatched

    if store := choice.whole_store(selection):
        from whobroke.loop.rounds import make_round
        from whobroke.loop.watching import live_notices

        judged = make_round(store, selection.settings, choice.decisions, selection.progress)
        histories, replays, report = judged.histories, judged.replays, judged.report
        report.notices[:0] = live_notices(store, time.time_ns())
    else:
        histories, plan = choice.load(selection)
        replays = replay_all(histories, selection.settings, plan, selection.progress)
        report = build_report(histories, replays, plan, selection.reading.skipped, charts=html is not None)
        add_links(report, selection.settings.trace_url, store_of(selection))
    refuse_unmatched(list(patterns), all_metrics(histories), "--metric")
    selection.progress("", 0, 0)
    print_report(report, html, as_json)
    unknown = report.status == "unknown" or any(workflow.status == "unknown" for workflow in report.workflows)
    sys.exit(fails_gate(report, replays, fail_on == "critical", patterns) or (require_evidence and unknown))


def print_report(report: "Report", html: Path | None, as_json: bool, more: dict[str, object] | None = None) -> None:
    if as_json:
        from whobroke.report.jsonout import report_json

        print(report_json(report, **(more or {})))
    else:
        from whobroke.report.check_text import render

        show(render(report))
    if html:
        from whobroke.report.html import render as render_html

        html.write_text(render_html(report), encoding="utf-8")
