"""Defines `import` and `store`, which fill a store and look after it."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from whobroke.cli.options import FILE, config_option, decisions_option, filters_runs, json_option, store_option
from whobroke.cli.output import progress_bar, say, warn_of_skipped
from whobroke.model.errors import InputError
from whobroke.model.text import plural

if TYPE_CHECKING:
    from whobroke.live.selection import StoredSelection
    from whobroke.store.database import Store


@click.command("import")
@click.argument("files", nargs=-1, type=FILE)
@click.option("--scores", type=FILE, multiple=True, metavar="CSV", help="Scores, whatever the file's name.")
@store_option
@config_option
@json_option
def import_(
    files: tuple[Path, ...], scores: tuple[Path, ...], store: Path | None, config: Path | None, as_json: bool
) -> None:
    """Add FILES to a store: traces, scores (.csv, .tsv) and decisions (.toml). Doing so twice changes nothing."""
    from msgspec.structs import asdict

    from whobroke.ingest.files import Reading
    from whobroke.ingest.privacy import use_settings
    from whobroke.live.importing import import_files
    from whobroke.store.database import Store, store_path

    if not (files or scores):
        raise click.UsageError("Give a file or folder of traces, or - for standard input.")
    if missing := [path for path in (*files, *scores) if not path.exists() and str(path) != "-"]:
        raise InputError(missing[0], "there is no such file", "Check the path.")
    settings, progress = use_settings(config), progress_bar()
    opened = Store(store_path(store), create=True)
    done = import_files(opened, files, scores, settings, Reading(), progress)
    progress("", 0, 0)
    warn_of_skipped(done.skipped)
    counts = (
        f"{plural(done.spans, 'span')}, {done.records:,} scores or log records and {plural(done.decisions, 'decision')}"
    )
    again = f" {done.already_there:,} were there already." if done.already_there else ""
    step = f"Next: whobroke check{f' --store {store}' if store else ''}"
    say(asdict(done), [f"Added {counts} to {opened.path}.{again}", step], as_json)
    if done.refused_files:
        cause = f"{plural(done.refused_files, 'file')} could not be read, and the rest was imported"
        raise InputError("import", cause, "The reasons are above. Move files that hold no traces out of the folder.")


@click.group("store")
def store_group() -> None:
    """Look after a store. All but `rebuild` work while the service runs."""


def _open(path: Path | None) -> "Store":
    from whobroke.store.database import Store, store_path

    return Store(store_path(path))


@store_group.command()
@store_option
@json_option
def info(store: Path | None, as_json: bool) -> None:
    """Say what the store holds."""
    from whobroke.model.settings import Settings
    from whobroke.queries.api import Answers

    stats = Answers(opened := _open(store), Settings()).stats()
    alerts = ", ".join(f"{count:,} {state}" for state, count in stats["alerts"].items())
    lines = [
        f"{opened.path}: {plural(stats['spans'], 'span')} in {plural(stats['runs'], 'run')}",
        f"Size: {stats['bytes'] / 1e6:,.1f} MB",
        f"Waiting to be measured: {plural(stats['traces_waiting'], 'trace')}",
        f"Last verdict: {stats['judged_at'] or 'none yet'}",
        f"Alerts: {alerts}",
    ]
    say(stats, lines, as_json)


@store_group.command()
@click.argument("target", type=click.Path(path_type=Path))
@store_option
@json_option
def backup(target: Path, store: Path | None, as_json: bool) -> None:
    """Write a consistent copy to TARGET. The copy is itself a store."""
    from whobroke.store.upkeep import back_up

    back_up(_open(store), target)
    say({"path": str(target), "bytes": target.stat().st_size}, [f"Backed up to {target}."], as_json)


@store_group.command()
@click.argument("target", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@filters_runs
def export(selection: "StoredSelection", target: Path) -> None:
    """Write spans, scores and log records to TARGET as OTLP JSON Lines: gzipped if it ends in .gz, or - to print."""
    import gzip

    if str(target) == "-":
        sys.stdout.writelines(selection.otlp_lines())
        return
    if target.exists():
        raise InputError(target, "already exists", "Give a new name. An export never replaces a file.")
    try:
        target.touch(0o600)  # As private as the store.
        with (gzip.open if target.suffix == ".gz" else open)(target, "wt", encoding="ascii") as file:
            file.writelines(selection.otlp_lines())
    except BaseException:  # Half an export must not pass for a whole one.
        target.unlink(missing_ok=True)
        raise
    click.echo(f"Exported to {target}.", err=True)


@store_group.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@filters_runs
@click.option("--yes", is_flag=True, help="Delete what the filters match. Without it they are only counted.")
@json_option
def delete(selection: "StoredSelection", ids: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Erase runs for good, by their trace ids or by filters."""
    from whobroke.queries.api import Answers
    from whobroke.store import upkeep

    if bool(ids) == selection.filtered:
        raise click.UsageError("Give either the ids of runs, or --since, --until or --where.")
    selection.detail = "outline"
    named = Answers(selection.store, selection.settings).run
    found = [named(each).id for each in ids] if ids else [run.id for run, _ in selection.runs()]
    if ids or yes:
        gone = upkeep.delete(selection.store, found)
        say({"matched": len(found), "deleted": gone}, [f"Deleted {plural(gone, 'run')}."], as_json)
    else:
        say(
            {"matched": len(found), "deleted": 0}, [f"Found {plural(len(found), 'run')}. Add --yes to delete."], as_json
        )


@store_group.command()
@click.option("--days", type=click.FloatRange(0, 36_500, min_open=True), help="[default: as under [retention]]")
@click.option("--megabytes", type=click.FloatRange(1), help="[default: as under [retention]]")
@store_option
@config_option
@decisions_option
@json_option
def prune(
    days: float | None, megabytes: float | None, store: Path | None, config: Path | None, decisions: Path, as_json: bool
) -> None:
    """Delete the oldest runs, down to an age or a size. Baselines and the evidence of incidents stay."""
    from whobroke.ingest.privacy import use_settings
    from whobroke.live.tick import prune_now
    from whobroke.model.live_settings import Retention
    from whobroke.store.upkeep import size

    settings, opened, progress = use_settings(config), _open(store), progress_bar()
    retention = Retention(days, megabytes) if days or megabytes else settings.retention
    if retention == Retention():
        raise click.UsageError("Give --days or --megabytes, or set them under [retention].")
    gone = prune_now(opened, settings, retention, decisions, progress)
    progress("", 0, 0)
    text = f"Deleted {plural(gone, 'run')}. The store now has {size(opened) / 1e6:,.1f} MB."
    say({"deleted": gone, "bytes": size(opened)}, [text], as_json)


@store_group.command()
@store_option
@config_option
@json_option
def rebuild(store: Path | None, config: Path | None, as_json: bool) -> None:
    """Measure every run again from its spans, as after a reader has been mended. History stays as it is."""
    from whobroke.ingest.privacy import use_settings
    from whobroke.live.measuring import Measurer
    from whobroke.live.ownership import release

    opened, progress = _open(store), progress_bar()
    measurer = Measurer(opened, use_settings(config))
    with opened.in_charge() as in_charge:
        if not in_charge:
            raise InputError(opened.path, "the service is running on this store", "Stop it first.")
        release(opened)
        measurer.adopt(time.time_ns(), anew=True)
        measurer.finish(time.time_ns(), progress)
    progress("", 0, 0)
    say({"runs": opened.fact("runs")}, [f"Rebuilt {plural(opened.fact('runs'), 'run')}."], as_json)
