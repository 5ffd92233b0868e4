"""Writes what `baseline` prints."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from rich.console import RenderableType

from whobroke.model.text import listing, plural
from whobroke.monitor.baseline import MIN_RUNS
from whobroke.monitor.thresholds import Loosening, Thresholds
from whobroke.report.jsonout import to_json
from whobroke.report.terminal import safe, table
from whobroke.report.words import amount
from whobroke.signals.metric import signal_in


def thresholds_json(thresholds: Thresholds, looser: Sequence[Loosening], left_out: list[str]) -> str:
    workflows = [
        msgspec.structs.asdict(workflow)
        | {"name": name, "metrics": {k: msgspec.structs.asdict(v) for k, v in workflow.metrics.items()}}
        for name, workflow in thresholds.workflows.items()
    ]
    return to_json(
        {
            "schema_version": 1,
            "workflows": workflows,
            "looser": [each._asdict() for each in looser],
            "too_few_runs": left_out,
        }
    )


def render(
    thresholds: Thresholds, looser: Sequence[Loosening], left_out: list[str], written: Path | None, reason: str
) -> Iterator[RenderableType]:
    for name, workflow in thresholds.workflows.items() if written else ():
        yield safe(f"Workflow {name}", "bold") + safe(
            f": {plural(workflow.runs, 'run')}, {workflow.start:%Y-%m-%d} to {workflow.end:%Y-%m-%d}"
        )
        rows = (
            (
                metric,
                entry.method,
                *(_level(metric, level) for level in (entry.normal, entry.threshold, entry.in_a_day, entry.in_a_week)),
                entry.fired,
            )
            for metric, entry in workflow.metrics.items()
        )
        yield table(["Metric", "=Method", ">Normal", ">Threshold", ">Seen in a day", ">In a week", ">Fired"], rows)
        fired = sum(entry.fired for entry in workflow.metrics.values())
        yield safe(f"  On the baseline itself, these thresholds would have fired {plural(fired, 'time')}.")
        yield from (safe(f"  Warning: {warning}", "yellow") for warning in workflow.warnings)
        yield ""
    if left_out:
        yield safe(f"Left out, with fewer than {MIN_RUNS} runs: {listing(left_out)}.")
    if looser:
        changes = (
            (each.workflow, each.metric, _level(each.metric, each.old), _level(each.metric, each.new))
            for each in looser
        )
        yield table(["Looser than before", "Metric", ">Was", ">Now"], changes)
        yield safe(
            f"Reason: {reason}"
            if reason
            else "No reason is given. If this is meant, give --reason, or add a `reason` in the file."
        )
    elif not written:
        yield "No threshold is looser without a reason."
    if written:
        yield safe(f"Wrote {written}. Commit it.")


def _level(metric: str, value: float | None) -> str:
    kind = signal_in(metric)
    return amount(value, kind.unit) if kind and value is not None else "-"
