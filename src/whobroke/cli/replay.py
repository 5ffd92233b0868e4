"""Defines `replay`, which finds the change that mends recorded failures."""

import json
import re
import sys
import time
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from whobroke.cli.evals import max_usd_option, users_code
from whobroke.cli.gates import PATH, for_ci, present
from whobroke.cli.options import (
    BaselineChoice,
    Command,
    chooses_baseline,
    incident_option,
    json_option,
    reads_runs,
    store_of,
)
from whobroke.cli.output import tell
from whobroke.model.clock import decision_time, iso, parse_time, to_datetime

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection
    from whobroke.model.verdict import IncidentReport
    from whobroke.replay import Experiment
    from whobroke.replay.record import ReplayRecord
    from whobroke.replay.recordings import Drawn, Recording

_FOLDER = Path("whobroke-replays")


def _needs_no_runs(command: Command) -> Command:
    """A record brings its own cases, and stands in for the files."""

    @wraps(command)
    def wrapper(source: str, files: tuple[Path, ...], **rest: Any) -> None:
        alone = source.lower().endswith(".json") and not (files or rest["store"] or rest["incident_id"])
        command(source=source, files=(Path(source),) if alone else files, **rest)

    return wrapper


@click.command()
@click.argument("source", metavar="EXPERIMENT")
@_needs_no_runs
@reads_runs
@click.option("--limit", type=click.IntRange(1, 100_000), default=300, show_default=True, help="So many cases.")
@click.option("--all", "everything", is_flag=True, help="Draw them from all runs, and not only from failing ones.")
@incident_option
@click.option("--out", type=PATH, help="The decision record.  [default: whobroke-replays/NAME-TIME.json]")
@click.option("--trials", type=click.IntRange(1, 1000), help="To a case in each arm.  [default: the experiment's]")
@max_usd_option
@click.option("--require-evidence", is_flag=True, help="Exit 1 if no one arm is the answer.")
@chooses_baseline
@json_option
def replay(
    selection: "Selection",
    source: str,
    limit: int,
    everything: bool,
    incident_id: str | None,
    out: Path | None,
    trials: int | None,
    max_usd: float | None,
    require_evidence: bool,
    choice: BaselineChoice,
    as_json: bool,
) -> None:
    """Take the failing runs of the last 14 days through the arms in the Python file EXPERIMENT, or EXPERIMENT:NAME.

    Give a decision record as EXPERIMENT to run it again on its own cases. After a crash or a stop, the same command
    goes on where it was. With --incident, the result is attached to that incident.
    """
    from msgspec.structs import asdict

    from whobroke.evals.loading import load
    from whobroke.evals.recorded import refuse_digests
    from whobroke.model.change import Attachment
    from whobroke.replay import Experiment
    from whobroke.replay.record import ReplayRecord, findings_of, read_record
    from whobroke.replay.trials import Replaying
    from whobroke.report.replay_text import replay_blocks
    from whobroke.verdict.proposals import find_incident

    settings, store = selection.settings, store_of(selection)
    if out and out.exists():
        raise click.UsageError(f"{out} exists. A decision record is never written over.")
    earlier = read_record(Path(source)) if source.lower().endswith(".json") else None
    judged = choice.judged(selection) if incident_id else None
    incident = find_incident(judged, incident_id).report if judged and incident_id else None
    with users_code():
        experiment = load(reference := earlier.experiment if earlier else source, Experiment)
        if earlier:
            cases, drawn = earlier.cases, earlier.drawn
        else:
            if store:
                refuse_digests(settings)
            cases, drawn = _draw(selection, experiment, incident, limit, everything)
        suite, name = experiment.suite, re.sub(r"[^\w-]+", "-", experiment.name)[:80]
        suite.trials, suite.max_usd = trials or (earlier.trials if earlier else suite.trials), max_usd or suite.max_usd
        journal = Path(".whobroke/replays") / f"{name}.jsonl"
        try:
            results = Replaying(
                suite, settings, journal, selection.progress, experiment=experiment, recordings=cases
            ).run()
        except KeyboardInterrupt:
            tell(f"Interrupted. What was done is in {journal}, and the same command goes on from there.")
            sys.exit(130)
    record = ReplayRecord(
        name=experiment.name,
        experiment=reference,
        code=results.header.code,
        at=iso(time.time_ns()),
        incident=incident.id if incident else earlier.incident if earlier else None,
        trials=suite.trials,
        drawn=drawn,
        findings=findings_of(experiment, cases, results),
        cases=cases,
    )
    if earlier:
        same = "the same code" if earlier.code == record.code else "other code"
        record.findings.warnings.append(
            f"On {earlier.at[:10]}, with {same}, the answer was: {earlier.findings.answer or 'none'}."
        )
    selection.progress("", 0, 0)
    path = _write(record, out or _unused(name, record.at))
    tell(f"The decision record is {path}. To run it again: whobroke replay {path}")
    if incident and judged:
        at = to_datetime(decision_time(judged.now, time.time_ns()))
        onset, culprit = to_datetime(parse_time(incident.onset)), incident.causes[0].component
        attached = Attachment(incident.id, incident.workflow, culprit, onset, at, record.findings.decision, str(path))
        tell(f"It is attached to incident {incident.id}. {choice.keep(selection, attached)}")
    fields = {"schema_version": 1, "record": str(path), "cases": len(cases), "drawn": drawn, **asdict(record.findings)}
    present(fields, blocks := replay_blocks(record), as_json)
    for_ci(blocks, None, bytes)
    sys.exit(require_evidence and not record.findings.answer)


def _draw(
    selection: "Selection", experiment: "Experiment", incident: "IncidentReport | None", limit: int, everything: bool
) -> "tuple[list[Recording], Drawn]":
    from whobroke.evals.recorded import incident_runs
    from whobroke.replay.recordings import Failing, draw, recordings_of

    if incident and incident.symptom and not everything:
        bad, healthy = incident_runs(incident, selection, limit)
        chosen, drawn = draw(bad, experiment.failing or bool, limit, latest=False)
        drawn.runs, drawn.symptom = incident.symptom.measured, incident.symptom.text
        drawn.eligible += incident.symptom.count - len(bad)
        return recordings_of([*chosen, *healthy], selection, incident.symptom), drawn
    runs = (run for run, _ in selection.runs())
    if incident:
        first, last = parse_time(incident.onset), parse_time(incident.closed_at or iso(2**62))
        runs = (run for run in runs if run.workflow_key == incident.workflow and first <= run.end <= last)
    failing = None if everything else experiment.failing or Failing(selection.settings)
    chosen, drawn = draw(runs, failing, limit, latest=not selection.since)
    return recordings_of(chosen, selection), drawn


def _unused(name: str, at: str) -> Path:
    stem = f"{name}-{re.sub(r'[^0-9]', '', at)}"
    paths = (_FOLDER / f"{stem}{f'-{number}' if number > 1 else ''}.json" for number in range(1, 10_000))
    return next(path for path in paths if not path.exists())


def _write(record: "ReplayRecord", path: Path) -> Path:
    """With the same in Markdown beside it."""
    import msgspec

    from whobroke.ingest.privacy import without_secrets
    from whobroke.model.files import write_whole
    from whobroke.report.blocks import markdown
    from whobroke.report.replay_text import replay_blocks

    path.parent.mkdir(parents=True, exist_ok=True)
    text = without_secrets(json.dumps(msgspec.to_builtins(record, enc_hook=float)))
    write_whole(path, json.dumps(json.loads(text), indent=1).encode() + b"\n")
    if not (beside := path.with_suffix(".md")).exists():
        beside.write_text(markdown(replay_blocks(record)), encoding="utf-8")
    return path
