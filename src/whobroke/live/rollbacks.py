"""Runs the user's rollback hook. It is a program and not a shell line, and what it is told stays in its environment."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time

from msgspec.structs import replace

from whobroke.ingest.privacy import redactor_for
from whobroke.live.tracker import Tracker
from whobroke.model.change import Rollback
from whobroke.model.clock import DAY, decision_time, parse_time, to_datetime
from whobroke.model.errors import InputError
from whobroke.model.problem import HistoryEntry
from whobroke.model.settings import Settings
from whobroke.model.text import printable
from whobroke.model.verdict import FixReport, Report
from whobroke.store import problems, reported

_FRESH = 3 * DAY


def rollback_of(fix: FixReport, end_of_runs: str | None, at: int | None, reason: str, clock: int) -> Rollback:
    if at and at < parse_time(fix.at):
        raise InputError("--at", f"is before the fix, at {fix.at}", "Give the time at which it was undone.")
    now = decision_time(parse_time(end_of_runs) if end_of_runs else None, clock)
    return Rollback(fix.id, to_datetime(at or max(parse_time(fix.at), now)), reason)


def run_hook(settings: Settings, fix: FixReport) -> str | None:
    """Returns what went wrong, if anything."""
    command, seconds = settings.fixes.rollback, settings.fixes.rollback_seconds
    assert command
    told = {"FIX": fix.id, "INCIDENT": fix.incident, "WORKFLOW": fix.workflow, "COMPONENT": fix.component}
    told |= {"FIX_KIND": fix.kind, "FIX_AT": fix.at, "FIX_NOTE": fix.note}
    environment = os.environ | {f"WHOBROKE_{name}": printable(value) for name, value in told.items()}
    with tempfile.TemporaryFile() as output:
        try:
            hook = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
            )
        except (OSError, ValueError) as error:
            return f"{command[0]} could not be started ({getattr(error, 'strerror', error)})"
        try:
            if not hook.wait(seconds):
                return None
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(hook.pid, signal.SIGKILL)
            hook.wait()
            return f"{command[0]} was stopped after {seconds:g} seconds"
        output.seek(max(0, output.seek(0, os.SEEK_END) - 4000))
        said = redactor_for(settings.privacy).text(output.read().decode(errors="replace")).strip()
    return f"{command[0]} ended with status {hook.returncode}{f': {said[-300:]}' if said else ''}"


def roll_back_failed(tracker: Tracker, settings: Settings, report: Report) -> bool:
    """Whether any fix was rolled back. The hook runs at most once for each, so a crash during it is left to people.

    It runs only for a recorded fix that has just failed, and is still the last change to its component.
    """
    store, done = tracker.store, False
    for incident in (each for each in report.incidents if each.is_open and settings.fixes.rollback):
        for fix in (each for each in incident.fixes if each.recorded and each.state == "failed"):
            end, key = parse_time(report.now), f"rollback_hook {fix.id}"
            later = [
                change.time
                for workflow in report.workflows
                for change in workflow.changes
                if change.component == fix.component and parse_time(change.time) > parse_time(fix.at) + DAY
            ]
            overtaken = later or any(each.component == fix.component and each.at > fix.at for each in report.fixes)
            with store.writing():
                case = problems.find(store, incident.id)
                if not case or key in case.noted or overtaken or end - parse_time(fix.decided_at) > _FRESH:
                    continue
                case = replace(case, noted=[*case.noted, key])
                problems.save(
                    store, case, [HistoryEntry(case.id, time.time_ns(), "rollback_hook", f"Started for {fix.id}.")]
                )
            problem, now = run_hook(settings, fix), time.time_ns()
            text = f"The rollback hook failed: {problem}." if problem else "The rollback hook has undone it."
            with store.writing():
                case, entry = problems.find(store, case.id) or case, HistoryEntry(case.id, now, "rollback_hook", text)
                problems.save(store, case, [entry])
                tracker.tell(case, entry, fix if problem else replace(fix, state="rolled_back"), now)
                if not problem:
                    at = to_datetime(decision_time(end, now))
                    done = reported.add_decision(store, Rollback(fix.id, at, "by the hook, since it failed"))
    return done
