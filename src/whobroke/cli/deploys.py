"""Defines `deploy`, which lists the verdicts on deploys or waits for one."""

import os
import sys
import time
from typing import TYPE_CHECKING, Final

import click

from whobroke.cli.options import BaselineChoice, chooses_baseline, json_option, reads_runs, store_option
from whobroke.cli.output import say
from whobroke.model.clock import SECOND, parse_duration

if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

    from whobroke.ingest.selection import Selection
    from whobroke.verdict.deploys import VersionVerdict

_ASKED_EVERY: Final = 5


@click.group()
def deploy() -> None:
    """See whether a new version, prompt or model did harm."""


@deploy.command("list")
@reads_runs
@chooses_baseline
@json_option
def list_(selection: "Selection", choice: BaselineChoice, as_json: bool) -> None:
    """List the deploys of the last 30 days in FILES or a store, each with its verdict."""
    from whobroke.report.words import deploy_line

    found = choice.judged(selection).report.deploys
    none = "No deploy was seen after the first runs. Report one with `whobroke change`, or set `service.version`."
    say({"deploys": found}, list(map(deploy_line, found)) or [none], as_json)


@deploy.command()
@click.argument("version")
@click.option(
    "--timeout", type=parse_duration, default="30m", show_default=True, metavar="TIME", help="When to give up."
)
@click.option("--workflow", help="Only this workflow counts. By default, all those in production do.")
@click.option("--url", help="Ask the service at this address. Its token is read from WHOBROKE_TOKEN.")
@store_option
@json_option
def wait(
    version: str, timeout: int, workflow: str | None, url: str | None, store: "Path | None", as_json: bool
) -> None:
    """Wait until the runs of VERSION show harm, or show that there is none.

    It exits 0 only if no harm was seen in enough runs. It exits 1 if there was harm, or if the time ran out.
    """
    import msgspec

    if url and store:
        raise click.UsageError("Give either --url or --store.")
    ask, deadline = (
        _from_service(url, version, workflow) if url else _from_store(store, version, workflow),
        time.time_ns() + timeout,
    )
    while (found := ask()).verdict == "waiting" and (left := deadline - time.time_ns()) > 0:
        time.sleep(min(_ASKED_EVERY, left / SECOND))
    head = {"pass": "PASSED", "fail": "FAILED"}.get(found.verdict, "NOT PASSED")
    say(msgspec.structs.asdict(found), [f"{head}  Version {version}. {found.reason}"], as_json)
    sys.exit(found.verdict != "pass")


def _from_store(path: "Path | None", version: str, workflow: str | None) -> "Callable[[], VersionVerdict]":
    from whobroke.model.settings import Settings
    from whobroke.queries.api import Answers
    from whobroke.store.database import Store, store_path

    answers = Answers(Store(store_path(path)), Settings())
    return lambda: answers.version(version, workflow)


def _from_service(url: str, version: str, workflow: str | None) -> "Callable[[], VersionVerdict]":
    from urllib.parse import quote

    import httpx2
    import msgspec

    from whobroke.model.errors import InputError
    from whobroke.notify.routes import check_url
    from whobroke.verdict.deploys import VersionVerdict

    check_url(url, "--url")
    token, address = (
        os.environ.get("WHOBROKE_TOKEN", "").strip(),
        f"{url.rstrip('/')}/api/v1/deploys/{quote(version, '')}",
    )

    def ask() -> VersionVerdict:
        try:
            answer = httpx2.get(
                address,
                params={"workflow": workflow or ""},
                headers={"authorization": f"Bearer {token}"} if token else {},
            )
            if answer.status_code < 500:
                return msgspec.json.decode(answer.raise_for_status().content, type=VersionVerdict)
            trouble = f"it answered {answer.status_code}"
        except httpx2.TransportError as error:
            trouble = str(error) or type(error).__name__
        except (httpx2.HTTPStatusError, msgspec.DecodeError):
            remedy = "Give the address of `whobroke serve`, and its token in WHOBROKE_TOKEN."
            raise InputError(url, f"answered {answer.status_code}, and not with a verdict", remedy) from None
        return VersionVerdict(version, "waiting", f"The service cannot be reached: {trouble}.", [])

    return ask
