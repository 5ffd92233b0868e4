"""Defines `baseline`, which writes thresholds into a file for version control."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from whobroke.cli.options import FILE, baseline_until, cluster_option, json_option, reads_runs, store_of
from whobroke.cli.output import show
from whobroke.model.errors import InputError

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection


@click.command()
@reads_runs
@baseline_until
@click.option(
    "--thresholds",
    "path",
    type=FILE,
    default="whobroke-thresholds.toml",
    show_default=True,
    help="The file to write or check.",
)
@click.option(
    "--check",
    "only_check",
    is_flag=True,
    help="Write nothing, and exit 1 if a threshold is looser with no reason given.",
)
@click.option(
    "--against",
    default="HEAD",
    show_default=True,
    metavar="REVISION",
    help="With --check and no FILES: the git revision to compare the file with.",
)
@click.option("--reason", default="", help="Why looser thresholds are right. It is kept beside each of them.")
@cluster_option
@json_option
def baseline(
    selection: "Selection",
    baseline_until: int | None,
    path: Path,
    only_check: bool,
    against: str,
    reason: str,
    cluster: str | None,
    as_json: bool,
) -> None:
    """Learn thresholds from FILES or a store: from each workflow's first 14 days, or up to --baseline-until."""
    from whobroke.batch.load import concluded
    from whobroke.model.files import write_whole
    from whobroke.monitor import thresholds as files
    from whobroke.report.thresholds import render, thresholds_json
    from whobroke.verdict.thresholds import learn_thresholds

    old = files.read_thresholds(path) if only_check or path.exists() else None
    if old and not (selection.files or store_of(selection)):
        old, new, left_out = files.read_thresholds(path, _committed(path, against)), old, list[str]()
    else:
        learn = partial(learn_thresholds, settings=selection.settings, until=baseline_until)
        new, left_out = concluded(learn, selection, cluster=cluster)
        new = files.carried_over(old, new) if old else new
    looser = files.loosenings(old, new, path) if old else []
    if not only_check:
        for each in looser:
            new.workflows[each.workflow].metrics[each.metric].reason = reason.strip()
        write_whole(path, files.render(new).encode(errors="replace"))
    selection.progress("", 0, 0)
    if as_json:
        print(thresholds_json(new, looser, left_out))
    else:
        show(render(new, looser, left_out, None if only_check else path, reason.strip()))
    sys.exit(only_check and bool(looser) and not reason.strip())


def _committed(path: Path, revision: str) -> str:
    import subprocess

    words = ["git", "show", "--end-of-options", f"{revision}:./{path.name}"]
    done = subprocess.run(
        words, cwd=path.parent, capture_output=True, encoding="utf-8-sig", errors="replace", check=False
    )
    if done.returncode:
        cause = f"git cannot show this file at {revision}: {done.stderr.strip()[:200]}"
        raise InputError(path, cause, "Commit it first, or give FILES to compare it with newly learnt thresholds.")
    return done.stdout
