"""Defines `check`, which finds what broke."""

import sys
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from whobroke.cli.options import (
    PLACE,
    BaselineChoice,
    chooses_baseline,
    cluster_option,
    json_option,
    reads_runs,
    store_of,
)
from whobroke.cli.output import show, tell
from whobroke.model.places import Place, Url

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection
    from whobroke.model.verdict import Report
    from whobroke.verdict.check import FailOn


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
@click.option(
    "--allow-inconclusive",
    is_flag=True,
    help="With --before, --baseline-where or --thresholds: exit 0 even if a workflow could not be judged.",
)
@click.option("--judge", "judges", is_flag=True, help="First let the judges in the settings work, within their caps.")
@cluster_option
@click.option(
    "--parquet", type=PLACE, metavar="URL", help="With --cluster: also write the measured runs to this new folder."
)
@json_option
def check(
    selection: "Selection",
    choice: BaselineChoice,
    html: Path | None,
    fail_on: str,
    patterns: tuple[str, ...],
    require_evidence: bool,
    allow_inconclusive: bool,
    judges: bool,
    cluster: str | None,
    parquet: Place | None,
    as_json: bool,
) -> None:
    """Find what has got worse in FILES, a bucket or a store, and trace it to one component.

    With no baseline option, the baseline is ./whobroke-thresholds.toml, or else each workflow's first 14 days.
    On a whole store, it also brings incidents up to date and sends alerts, unless the service is running.
    """
    from whobroke.verdict.check import FailOn, verdict_on

    gate, settings = FailOn(fail_on == "critical", patterns), selection.settings
    if parquet and not cluster:
        raise click.UsageError("--parquet is written by a cluster's workers, so give --cluster as well.")
    if judges:
        report, failed = _with_judges(selection, choice, gate, cluster)
    elif not cluster and (store := choice.whole_store(selection)):
        from whobroke.live.tick import make_round
        from whobroke.live.watching import fails_now, with_live_state

        judged = make_round(store, settings, choice.decisions, selection.progress)
        failed = gate.fails(judged) or fails_now(store, gate)
        report = with_live_state(judged.report, store, time.time_ns())
    else:
        from whobroke.batch.load import concluded
        from whobroke.live.links import add_links

        judge = partial(verdict_on, settings=settings, plan=choice.plan(selection), gate=gate, charts=bool(html))
        judge = judge if cluster else partial(judge, progress=selection.progress)
        target = Url(str(parquet.absolute())) if isinstance(parquet, Path) else parquet
        report, failed = concluded(judge, selection, choice.before, choice.baseline_where, cluster, target)
        report.skipped = selection.reading.skipped
        add_links(report, settings.trace_url, store_of(selection))
    selection.progress("", 0, 0)
    print_report(report, html, as_json)
    unknown = report.status == "unknown" or any(workflow.status == "unknown" for workflow in report.workflows)
    is_gate = bool(choice.before or choice.baseline_where or choice.thresholds) and not allow_inconclusive
    if unknown and is_gate and not failed:
        tell("whobroke: the runs could not all be judged, so this check has not passed. See --allow-inconclusive.")
    sys.exit(failed or (unknown and (require_evidence or is_gate)))


def _with_judges(
    selection: "Selection", choice: BaselineChoice, gate: "FailOn", cluster: str | None
) -> "tuple[Report, bool]":
    """Files are put into a temporary store for this, and nobody is alerted about them."""
    from whobroke.live.importing import temporary_store, without_effects
    from whobroke.live.judging import judge_now, judges_in, refuse_unusable
    from whobroke.live.tick import make_round, tick, tracker_of
    from whobroke.live.tracker import Tracker
    from whobroke.live.watching import fails_now, with_live_state

    settings, progress, store = selection.settings, selection.progress, choice.whole_store(selection)
    local = [each for each in selection.files if isinstance(each, Path)]
    if (
        cluster
        or selection.filtered
        or any(choice[1:4])
        or not (store or (local and len(local) == len(selection.files)))
    ):
        raise click.UsageError(
            "--judge works on a whole store, or on files with at most --baseline-until and --scores."
        )
    if not judges_in(settings):
        raise click.UsageError("The settings name no question, suite or second opinion. See docs/your-signals.md.")
    refuse_unusable(settings)
    if store:
        make_round(store, settings, choice.decisions, progress)
        judge_now(tracker_of(store, settings), settings, progress)
        judged = make_round(store, settings, choice.decisions, progress)
        return with_live_state(judged.report, store, time.time_ns()), gate.fails(judged) or fails_now(store, gate)
    with temporary_store(
        local, selection.score_files, settings, choice.baseline_until, selection.reading, progress
    ) as store:
        tracker, settings = Tracker(store, settings.alerts, {}), without_effects(settings)
        tick(tracker, settings, choice.decisions, progress)
        judge_now(tracker, settings, progress)
        judged = tick(tracker, settings, choice.decisions, progress)
        return with_live_state(judged.report, store, time.time_ns()), gate.fails(judged)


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
