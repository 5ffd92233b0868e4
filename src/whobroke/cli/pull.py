"""Defines `pull`, which fetches another tool's history into the store."""

import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from whobroke.cli.options import config_option, json_option, store_option
from whobroke.cli.output import progress_bar, say, tell, warn_of_skipped
from whobroke.model.clock import iso, time_or_age
from whobroke.model.errors import InputError
from whobroke.model.text import plural

if TYPE_CHECKING:
    from whobroke.model.pulling import Pulled


@click.command()
@click.argument("source")
@click.option(
    "--since",
    type=time_or_age,
    metavar="TIME",
    help="Fetch everything from then on, as 14d or 2030-01-31.  [default: what is new, or at first 14d]",
)
@click.option("--project", metavar="NAME", help="The project or experiment, in place of the SDK's variable.")
@click.option("--service", metavar="NAME", help="The app's service.name, where the tool has not kept it.")
@click.option("--environment", metavar="NAME", help="Likewise, its deployment environment.")
@click.option("--follow", is_flag=True, help="Keep going, until it is stopped.")
@click.option("--every", type=click.FloatRange(1, 600), metavar="SECONDS", help="With --follow.  [default: 60]")
@store_option
@config_option
@json_option
def pull(
    source: str,
    since: int | None,
    follow: bool,
    store: Path | None,
    config: Path | None,
    as_json: bool,
    **given: str | float | None,
) -> None:
    """Fetch traces from SOURCE: langfuse, phoenix, mlflow, langsmith, a bucket's URL, or a name under [sources].

    The address and the keys come from the environment variables that the tool's own SDK reads.
    If it is interrupted, run it again: it goes on where it stopped.
    """
    from msgspec.structs import asdict, replace

    from whobroke.ingest.privacy import use_settings
    from whobroke.live.following import follow_once
    from whobroke.live.measuring import measure_all
    from whobroke.live.sources import open_source, source_named
    from whobroke.server.log import start_log
    from whobroke.sources.client import Waiting
    from whobroke.store.database import Store, store_path

    if since and since > time.time_ns():
        raise InputError("--since", f"{iso(since)} is in the future", "Write 14d for the last two weeks.")
    settings, progress = use_settings(config), progress_bar()
    chosen = replace(source_named(source, settings), **{name: value for name, value in given.items() if value})
    waiting = Waiting(tell=lambda text: tell(f"whobroke: {text}"))
    start = open_source(chosen, settings, waiting)
    opened = Store(store_path(store), create=True)
    puller = start(opened, follow)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    done = None
    try:
        done = puller.round(since or chosen.start, anew=bool(since and not follow), progress=progress)
        measure_all(opened, settings, progress)
        progress("", 0, 0)
        warn_of_skipped(done.skipped)
        if not (follow or done.spans or done.already_there or puller.held()):
            cause = f"the project is empty: it has no traces since {iso(since or chosen.start or 0)}"
            cause = cause if since or chosen.start else "the project is empty: it has no traces in the last 14 days"
            raise InputError(done.source, cause, "Give an earlier --since, or another --project.")
        say(asdict(done), _lines(done, opened.path, f" --store {store}" if store else "", follow), as_json)
        sys.stdout.flush()
        start_log()
        while follow:
            time.sleep(chosen.every)
            follow_once(puller, None)
            measure_all(opened, settings)
    except KeyboardInterrupt:
        progress("", 0, 0)
        click.echo("whobroke: stopped. What was fetched is kept, and the same command goes on from there.", err=True)
        sys.exit(0 if follow and done else 130)
    finally:
        puller.leave()


def _lines(done: "Pulled", store: Path, option: str, follow: bool) -> list[str]:
    again = f" {done.already_there:,} were there already, or were updated." if done.already_there else ""
    counts = f"{plural(done.spans, 'span')} and {plural(done.records, 'other record')}, such as scores,"
    step = "Following it. For a verdict, run" if follow else "Next:"
    return [f"Added {counts} from {done.source} to {store}.{again}", f"{step} whobroke check{option}"]
