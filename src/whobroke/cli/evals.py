"""Defines `eval run`, `score` and `cases`, which take a suite or traces."""

import gc
import os
import re
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from whobroke.cli.eval_figures import calibrate, compare, plan, report
from whobroke.cli.gates import PATH, conclude, dollars, gated, rate
from whobroke.cli.options import (
    FILE,
    BaselineChoice,
    chooses_baseline,
    config_option,
    incident_option,
    json_option,
    reads_runs,
    store_of,
    store_option,
)
from whobroke.cli.output import progress_bar, say, tell
from whobroke.model.errors import InputError
from whobroke.model.text import listing, plural, shorten

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection
    from whobroke.model.run import Run
    from whobroke.model.settings import Settings

max_usd_option = click.option("--max-usd", type=dollars, help="Stop before spending more.  [default: the suite's]")


@contextmanager
def users_code() -> Iterator[None]:
    """What it prints is no result, and what it exports is no production traffic."""
    gc.set_threshold(20_000)
    if "deployment.environment" not in (given := os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")):
        os.environ["OTEL_RESOURCE_ATTRIBUTES"] = ",".join(filter(None, [given, "deployment.environment.name=eval"]))
    with redirect_stdout(sys.stderr):
        yield


@click.command()
@click.argument("suite")
@click.option("--out", type=PATH, help="The results.  [default: .whobroke/evals/NAME.jsonl]")
@click.option("--trials", type=click.IntRange(1, 10_000), help="To a case.  [default: the suite's]")
@click.option("--concurrency", type=click.IntRange(1, 1000), help="Trials at a time.  [default: the suite's]")
@click.option(
    "--timeout", type=click.FloatRange(0, 1e7, min_open=True), help="Seconds for a trial.  [default: the suite's]"
)
@max_usd_option
@click.option("--case", "only", multiple=True, metavar="ID", help="Only this case of the whole system.")
@click.option("--resume/--fresh", default=None, help="Go on from --out even if it ended or the code changed, or never.")
@click.option("--traces", type=PATH, help="Also write the trials' spans, for `whobroke runs`.")
@click.option("--live", type=FILE, multiple=True, help="Real traces, to compare the cases with, in place of a store.")
@store_option
@config_option
@gated
def run(
    suite: str,
    out: Path | None,
    only: tuple[str, ...],
    resume: bool | None,
    traces: Path | None,
    live: tuple[Path, ...],
    store: Path | None,
    config: Path | None,
    **rest: Any,
) -> None:
    """Run the suite in the Python file SUITE, or SUITE:NAME if it has several.

    After a crash or a stop, the same command goes on where it was.
    """
    from whobroke.evals.loading import load_suite
    from whobroke.evals.sessions import Session
    from whobroke.ingest.privacy import use_settings

    settings, progress = use_settings(config), progress_bar()
    real = _live_runs(live, store, settings)
    with users_code():
        loaded = load_suite(suite)
        for name in ("trials", "concurrency", "timeout", "max_usd"):
            setattr(loaded, name, rest.pop(name) or getattr(loaded, name))
        out = out or Path(".whobroke/evals") / (re.sub(r"[^\w-]+", "-", loaded.name)[:80] + ".jsonl")
        try:
            results = Session(loaded, settings, out, progress, tell).run(only, resume, real, traces)
        except KeyboardInterrupt:
            tell(f"Interrupted. What was done is in {out}, and the same command goes on from there.")
            sys.exit(130)
    progress("", 0, 0)
    tell(f"The results are in {out}.")
    conclude(results, **rest)


def _live_runs(files: tuple[Path, ...], store: Path | None, settings: "Settings") -> "list[Run]":
    from whobroke.evals.sessions import LIVE_RUNS
    from whobroke.ingest.selection import Selection
    from whobroke.store.database import Store, store_path

    if files and store:
        raise click.UsageError("Give either --live or --store.")
    if files:
        selection = Selection(files, settings)
    elif store or store_path(store).exists():
        from whobroke.live.selection import StoredSelection

        selection = StoredSelection((), settings, store=Store(store_path(store)))
        selection.keep_latest(LIVE_RUNS)
    else:
        return []
    found = deque((each for each, _ in selection.runs()), LIVE_RUNS)
    return [] if settings.privacy and not settings.privacy.content and not files else list(found)


@click.command()
@click.argument("suite")
@reads_runs
@click.option("--share", type=rate, default="1", help="Only this share of the runs, always the same ones.")
@click.option("--save", is_flag=True, help="Add the scores that the store lacks, so that they are monitored.")
@click.option("--out", type=PATH, help="Also write the results.")
@max_usd_option
@click.option(
    "--max-calls", type=click.IntRange(1), help="The most calls to judges.  [default: 1000, with no cap in dollars]"
)
@gated
def score(
    selection: "Selection",
    suite: str,
    share: float,
    save: bool,
    out: Path | None,
    max_usd: float | None,
    max_calls: int | None,
    **gate: Any,
) -> None:
    """Apply the checks of SUITE to the recorded runs in FILES or in a store. Its target is not called."""
    from whobroke.evals.loading import load_suite
    from whobroke.evals.recorded import refuse_digests
    from whobroke.evals.runner import sampled
    from whobroke.evals.sessions import Session
    from whobroke.live.scoring import Scorebook

    if store := store_of(selection):
        refuse_digests(selection.settings)
    elif save:
        raise click.UsageError("--save needs a store. `whobroke import` adds files to one.")
    runs = (each for each, _ in selection.runs() if each.status != "paused" and sampled(each.id, share))
    with users_code():
        session = Session(load_suite(suite), selection.settings, out, tell=tell)
        if save and store:
            with Scorebook(store, session, time.time_ns) as book:
                results = session.score(runs, max_usd, book.recall, book.add, max_calls)
            tell(f"Added {plural(book.saved, 'score')} to {store.path}.")
        else:
            results = session.score(runs, max_usd, max_calls=max_calls)
    selection.progress("", 0, 0)
    conclude(results, **gate)


@click.command()
@reads_runs
@click.option("--out", type=PATH, default="cases.jsonl", show_default=True, help="New cases are added to it.")
@click.option("--id", "ids", multiple=True, metavar="ID", help="Only this run, by a trace id or the start of one.")
@click.option("--agent", metavar="NAME", help="Take what this agent was given, for its own cases.")
@click.option("--keep-output", is_flag=True, help="What was answered becomes what is expected.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True, help="Only the latest so many.")
@incident_option
@chooses_baseline
@json_option
def cases(
    selection: "Selection",
    out: Path,
    ids: tuple[str, ...],
    agent: str | None,
    keep_output: bool,
    limit: int,
    incident_id: str | None,
    choice: BaselineChoice,
    as_json: bool,
) -> None:
    """Make cases of the recorded runs in FILES or in a store, so that a failure becomes a test."""
    from whobroke.evals.recorded import append_cases, cases_of, incident_runs, refuse_digests
    from whobroke.ingest.formats.ids import normal_id

    if store_of(selection):
        refuse_digests(selection.settings)
    starts, agents = tuple(normal_id(each.strip()) or each for each in ids), dict[str, None]()

    def chosen(among: "Iterable[Run]") -> "Iterator[Run]":
        for each in among:
            if not starts or any(trace.startswith(starts) for trace in each.trace_ids):
                agents.update(dict.fromkeys([*(turn.agent for turn in each.turns), ""]))
                yield each

    incident = choice.incident(selection, incident_id) if incident_id else None
    candidates, healthy = (
        incident_runs(incident, selection, limit) if incident else ((r for r, _ in selection.runs()), [])
    )
    runs = list(deque((each for each in chosen(candidates) if not agent or agent in each.agents), limit))
    if not agents:
        raise InputError(selection.place, "no run matches", "List the runs with `whobroke runs`.")
    if agent and agent not in agents:
        raise InputError(
            "--agent", f"no agent is named {agent!r}", f"There are {listing([*filter(None, agents)]) or 'none'}."
        )
    if not (found := list(cases_of([*runs, *healthy], selection, agent, keep_output, incident=incident))):
        raise InputError(
            selection.place, "the runs' inputs were not recorded", "`whobroke doctor` says how to add them."
        )
    added = append_cases(out, found)
    lines = [
        f"Added {plural(added, 'case')} to {out}."
        + f" {len(found) - added:,} were there already." * (added < len(found))
    ]
    if incident and incident.symptom:
        lines += [
            f"In {len(runs):,} of them, {incident.symptom.text}. The other {len(healthy):,} were healthy.",
            "A case passes when that symptom is gone. To run the cases, write this as suite.py:",
            "",
            "    from whobroke.evals import Suite",
            f'    suite = Suite("incident-{incident.id}", target=YOUR_APP, cases="{out.as_posix()}")',
            "",
            f"YOUR_APP is a function that runs your app on an input such as {shorten(repr(found[0].input), 100)}",
            "Then run: whobroke eval run suite.py --min 1",
        ]
    elif added and not keep_output:
        lines.append("Fill in `expected` where your checks need it.")
    say({"path": str(out), "added": added, "already_there": len(found) - added}, lines, as_json)


@click.group("eval", commands=[run, score, cases, report, compare, plan, calibrate])
def eval_group() -> None:
    """Measure a system, its agents and its seams on cases."""
