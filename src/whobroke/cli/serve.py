"""Defines `serve`, `mcp` and `alert test`."""

import os
import signal
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import click

from whobroke.cli.options import config_option, decisions_option, json_option, store_option
from whobroke.cli.output import progress_bar, say, warn_of_skipped
from whobroke.model.clock import time_argument
from whobroke.model.errors import InputError

PORT = click.IntRange(0, 65535)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path, allow_dash=True))
@store_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other address needs WHOBROKE_TOKEN.")
@click.option("--port", type=PORT, default=4318, show_default=True, help="For OTLP over HTTP, the API and the pages.")
@click.option("--grpc", is_flag=True, help="Also take OTLP over gRPC, on port 4317.")
@click.option("--grpc-port", type=PORT, help="Also take OTLP over gRPC, on this port.")
@click.option("--allow-host", "allowed", multiple=True, metavar="NAME", help="A name under which it is reached.")
@click.option("--no-token", is_flag=True, help="Listen on another address than loopback without a token.")
@click.option(
    "--evals",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    multiple=True,
    help="A folder of eval results and replays to show.  [default: .whobroke/evals and whobroke-replays]",
)
@click.option("--baseline-until", type=time_argument, metavar="TIME", help="With FILES: as for `check`.")
@click.option("--pull", "pulled", multiple=True, metavar="SOURCE", help="Keep pulling from it, as from all [sources].")
@config_option
@decisions_option
def serve(
    pulled: tuple[str, ...],
    files: tuple[Path, ...],
    evals: tuple[Path, ...],
    baseline_until: int | None,
    store: Path | None,
    host: str,
    port: int,
    grpc: bool,
    grpc_port: int | None,
    allowed: tuple[str, ...],
    no_token: bool,
    config: Path | None,
    decisions: Path,
) -> None:
    """Receive traces over OTLP, watch them, send alerts and serve the web pages. Given FILES, only show those."""
    from whobroke.ingest.privacy import use_settings
    from whobroke.server import service
    from whobroke.server.showing_files import show_files
    from whobroke.store.database import store_path

    if files and (store or pulled or grpc or grpc_port is not None):
        raise click.UsageError("FILES are only shown, so take no --store, --pull or --grpc. See `whobroke import`.")
    if baseline_until and not files:
        raise click.UsageError("--baseline-until goes with FILES. For a store, run `whobroke baseline`.")
    for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again once it has shut down.
        signal.signal(stop, lambda *_: sys.exit(0))
    grpc_port = 4317 if grpc and grpc_port is None else grpc_port
    options = service.Options(store_path(store), host, port, grpc_port, list(allowed), no_token, decisions)
    options.evals, options.files, options.pulled = evals or options.evals, files, pulled
    if files:
        show_files(options, use_settings(config), baseline_until, progress_bar(), warn_of_skipped)
    else:
        service.serve(options, use_settings(config))


@click.command()
@store_option
@config_option
@decisions_option
def mcp(store: Path | None, config: Path | None, decisions: Path) -> None:
    """Answer a coding assistant's questions about a store, over MCP on standard input and output. It only reads."""
    from whobroke.ingest.privacy import use_settings
    from whobroke.queries.api import Answers
    from whobroke.store.database import Store, store_path

    if not find_spec("mcp"):
        raise InputError("mcp", "the MCP SDK is not installed", "Install the extra: pip install 'whobroke[mcp]'.")
    from whobroke.server.assistant import serve_tools

    serve_tools(Answers(Store(store_path(store)), use_settings(config)), decisions)


@click.group()
def alert() -> None:
    """Try the alert routes."""


@alert.command()
@click.option("--route", "chosen", multiple=True, metavar="NAME", help="[default: every route]")
@store_option
@config_option
@json_option
def test(chosen: tuple[str, ...], store: Path | None, config: Path | None, as_json: bool) -> None:
    """Send a test alert now, and exit 1 if a route does not take it. At PagerDuty it pages, until you resolve it."""
    from whobroke.ingest.privacy import use_settings
    from whobroke.notify.dispatcher import send_test
    from whobroke.notify.routes import destinations
    from whobroke.store.database import Store, store_path

    settings = use_settings(config)
    routes = destinations(settings.alerts, os.environ)
    if not routes or not routes.keys() >= set(chosen):
        remedy = f"The routes are: {', '.join(routes)}." if routes else "Set WHOBROKE_SLACK_URL, or see docs/alerts.md."
        raise InputError("alert test", "there is no such route" if routes else "no route is set up", remedy)
    opened = Store(path) if (path := store_path(store)).exists() else None
    problems = {
        name: send_test(name, routes[name], settings.alerts.link, opened, time.time_ns()) for name in chosen or routes
    }
    results = [{"route": name, "delivered": not problem, "problem": problem} for name, problem in problems.items()]
    say({"routes": results}, [f"{name}: {problem or 'delivered'}" for name, problem in problems.items()], as_json)
    sys.exit(any(problems.values()))
