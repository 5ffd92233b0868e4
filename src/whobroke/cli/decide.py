"""Defines `incident` and `change`, which record what people decided and what they changed."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from whobroke.cli.options import (
    BaselineChoice,
    chooses_baseline,
    config_option,
    decisions_option,
    json_option,
    reads_runs,
    store_of,
    store_option,
)
from whobroke.cli.output import say, show
from whobroke.model.clock import iso, parse_duration, time_argument, to_datetime
from whobroke.model.errors import InputError
from whobroke.model.text import listing

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection
    from whobroke.live.tracker import Tracker
    from whobroke.model.change import Acceptance, Announcement
    from whobroke.model.problem import Tracked
    from whobroke.model.settings import Settings
    from whobroke.store.database import Store


@click.group()
def incident() -> None:
    """Decide about an incident. In a store, these also take the id of a notice, such as a rule that fires."""


@incident.command("list")
@click.option("--all", "closed_too", is_flag=True, help="Closed ones too.")
@store_option
@json_option
def list_(closed_too: bool, store: Path | None, as_json: bool) -> None:
    """List a store's open incidents and notices, with their history."""
    from whobroke.model.settings import Settings
    from whobroke.queries.api import MAX_PAGE, Answers
    from whobroke.report.problems_text import render
    from whobroke.store.database import Store, store_path

    answers = Answers(Store(store_path(store)), Settings())
    found = answers.cases(incidents=None, state=None if closed_too else "open", limit=MAX_PAGE)["items"]
    if as_json:
        say({"incidents": found}, [], as_json)
    else:
        show(render(found, answers.stats()["judged_at"]))


@incident.command()
@click.argument("incident_id", metavar="ID")
@click.option("--reason", default="no reason given", help="Who is on it, or what is being done.")
@store_option
@config_option
@json_option
def ack(incident_id: str, reason: str, store: Path | None, config: Path | None, as_json: bool) -> None:
    """Say that someone has taken it on. It no longer escalates, but is still reported if it worsens."""
    case = _decide(*_open(store, config), reason, lambda tracker, why, now: tracker.acknowledge(incident_id, why, now))
    say({"id": case.id, "acknowledged": True}, [f"Acknowledged {case.id}."], as_json)


@incident.command()
@click.argument("incident_id", metavar="ID")
@click.option(
    "--for",
    "length",
    type=parse_duration,
    default="4h",
    show_default=True,
    metavar="TIME",
    help="Such as 30m or 2d. 0m ends a silence.",
)
@click.option("--reason", default="no reason given", help="Why it can wait.")
@store_option
@config_option
@json_option
def silence(incident_id: str, length: int, reason: str, store: Path | None, config: Path | None, as_json: bool) -> None:
    """Hold its alerts back for a time. What is still news when the time is up is sent then."""
    case = _decide(
        *_open(store, config), reason, lambda tracker, why, now: tracker.silence(incident_id, now + length, why, now)
    )
    until = iso(case.silenced_until)
    say({"id": case.id, "silenced_until": until}, [f"Silenced {case.id} until {until}."], as_json)


@incident.command()
@click.argument("incident_id", metavar="ID")
@click.option("--reason", default="no reason given", help="Why the new level is not right after all.")
@store_option
@config_option
@json_option
def reopen(incident_id: str, reason: str, store: Path | None, config: Path | None, as_json: bool) -> None:
    """Take back the accept of a store's incident, so that the earlier level is the normal one again."""
    case = _decide(*_open(store, config), reason, lambda tracker, why, now: tracker.reopen(incident_id, why, now))
    say({"id": case.id, "open": True}, [f"Incident {case.id} is open again."], as_json)


def _open(store: Path | None, config: Path | None) -> "tuple[Store, Settings]":
    from whobroke.ingest.privacy import use_settings
    from whobroke.store.database import Store, store_path

    return Store(store_path(store)), use_settings(config)


def _decide(
    store: "Store", settings: "Settings", reason: str, act: "Callable[[Tracker, str, int], Tracked]"
) -> "Tracked":
    """This only queues alerts for routes that were told before, so it needs none of their keys."""
    from whobroke.ingest.privacy import without_secrets
    from whobroke.live.tracker import Tracker

    reason = without_secrets(reason)
    with store.writing():
        return act(Tracker(store, settings.alerts, {}, settings.trace_url), reason, time.time_ns())


@incident.command()
@click.argument("incident_id", metavar="ID")
@reads_runs
@chooses_baseline
@click.option("--reason", default="meant", help="Why the new level is right.")
@json_option
def accept(selection: "Selection", incident_id: str, choice: BaselineChoice, reason: str, as_json: bool) -> None:
    """Take an incident's new level as normal, for the metrics that it moved and from its onset.

    Give the FILES or store, and the baseline option, with which `check` showed the incident.
    """
    if store := choice.whole_store(selection):
        case = _decide(
            store, selection.settings, reason, lambda tracker, why, now: tracker.accept(incident_id, why, now)
        )
        assert case.seen.acceptance
        _report(case.seen.acceptance, _accepted(case.seen.acceptance), as_json)
        return
    from whobroke.engine.accepting import acceptance

    found = {each.id: (engine, each) for engine in choice.judged(selection).engines for each in engine.state.open}
    if incident_id.lower() not in found:
        remedy = (
            f"Open here: {listing(list(found))}."
            if found
            else "None is open here. Give the same files and options as to `check`."
        )
        raise InputError("incident accept", f"no open incident has the id {incident_id!r}", remedy)
    engine, chosen = found[incident_id.lower()]
    decision = acceptance(chosen, engine.workflow, engine.progress.judged, reason)
    selection.progress("", 0, 0)
    _record(choice.decisions, decision, _accepted(decision), as_json)


def _accepted(decision: "Acceptance") -> str:
    return f"Accepted {decision.incident}. Now normal: {listing(list(decision.metrics), 8)}."


@incident.command()
@click.argument("incident_id", metavar="ID")
@reads_runs
@chooses_baseline
@json_option
def postmortem(selection: "Selection", incident_id: str, choice: BaselineChoice, as_json: bool) -> None:
    """Print an incident's history in Markdown: its cause and evidence, the times it took, and each fix."""
    from msgspec.structs import asdict

    from whobroke.report.postmortem import postmortem as render
    from whobroke.store import engines, problems
    from whobroke.verdict.proposals import find_incident

    store, judged = store_of(selection), choice.judged(selection)
    case = store and problems.find(store, incident_id)
    kept = problems.report_of(store, case.id) if store and case else None
    trimmed = store and case and case.seen.workflows[0] in engines.pinned(store)
    gone = case and (trimmed or all(each.id != case.id for each in judged.report.incidents))
    found = kept.incidents[0] if gone and kept else find_incident(judged, incident_id).report
    text = render(found, problems.history(store, case.id) if store and case else [])
    if as_json:
        say({**asdict(found.public), "markdown": text}, [], as_json)
    else:
        print(text)


@click.command()
@click.argument("note")
@click.option("--component", default="", help="The agent, tool or model that changed.  [default: the whole workflow]")
@click.option("--workflow", default="", help="[default: every workflow that has the component]")
@click.option(
    "--kind",
    type=click.Choice(["deploy", "migration", "failed-job"], case_sensitive=False),
    default="deploy",
    show_default=True,
)
@click.option("--at", type=time_argument, metavar="TIME", help="When it took or will take effect.  [default: now]")
@click.option(
    "--expect", multiple=True, metavar="PATTERN", help="Metrics that it is meant to move, such as cost or latency."
)
@decisions_option
@click.option("--store", type=click.Path(path_type=Path), help="Keep it in this store, and not in the decisions file.")
@config_option
@json_option
def change(
    note: str,
    component: str,
    workflow: str,
    kind: Literal["deploy", "migration", "failed-job"],
    at: int | None,
    expect: tuple[str, ...],
    decisions: Path,
    store: Path | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Report a change that the traces do not show, or announce what one is expected to move."""
    from whobroke.model.change import Announcement
    from whobroke.monitor.threshold_methods import refuse_unmatched

    refuse_unmatched([pattern for pattern in expect if not {"/", "*"} & set(pattern)], [], "--expect")
    moment = to_datetime(at or time.time_ns()).replace(microsecond=0)
    message = f"Recorded a {kind} of {component or 'the whole workflow'} at {moment:%Y-%m-%d %H:%M} UTC."
    announced = Announcement(moment, kind, note, component, workflow, expect)
    if store:
        from whobroke.live.intake import Intake

        opened, settings = _open(store, config)
        Intake(opened, settings.privacy).decide([announced])
        _report(announced, message, as_json)
    else:
        _record(decisions, announced, message, as_json)


def _record(path: Path, decision: "Acceptance | Announcement", message: str, as_json: bool) -> None:
    from whobroke.batch.decisions import record

    record(path, decision)
    _report(decision, f"{message} It is kept in {path}; commit that file.", as_json)


def _report(decision: "Acceptance | Announcement", message: str, as_json: bool) -> None:
    from msgspec.structs import asdict

    say(asdict(decision), [message], as_json)
