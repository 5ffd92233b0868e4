"""Shows runs in the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from whobroke.model.clock import iso
from whobroke.model.path import path_of
from whobroke.model.run import Run
from whobroke.model.settings import Price
from whobroke.model.text import plural, shorten
from whobroke.model.verdict import IncidentReport
from whobroke.report import words
from whobroke.report.run_steps import facts_of, steps_of, tokens
from whobroke.report.terminal import fields, safe, table
from whobroke.signals.cost import totals


def run_table(runs: Sequence[Run], prices: dict[str, Price]) -> RenderableType:
    found, guarded = any(run.findings for run in runs), any(run.guards for run in runs)

    def row(run: Run) -> tuple[object, ...]:
        used = totals(run, prices)
        status = safe(run.status + " (gap)" * bool(run.gaps), {"error": "red", "paused": "yellow"}.get(run.status, ""))
        path = shorten(" → ".join(run.agents), 100) or "no agent names"
        return (
            run.id[:12],
            iso(run.start)[:19].replace("T", " "),
            status,
            path,
            tokens(used),
            words.amount(used.cost_usd, "usd"),
            *[", ".join(dict.fromkeys(each.kind for each in run.findings or ()))] * found,
            *[", ".join(dict.fromkeys(f"{each.action}: {each.reason}" for each in run.guards))] * guarded,
        )

    return table(
        [
            "=Run",
            "=Start (UTC)",
            "=Status",
            "Agents",
            ">Tokens in / out",
            ">Cost",
            *["Findings"] * found,
            *["Guards"] * guarded,
        ],
        map(row, runs),
    )


def incident_tables(incident: IncidentReport, bad: Sequence[Run], healthy: Sequence[Run]) -> Iterator[RenderableType]:
    """An incident's failing runs and some healthy ones, with what was asked and answered."""
    symptom = incident.symptom
    assert symptom
    yield safe(f"In {symptom.count:,} of {plural(symptom.measured, 'run')} since the onset, {symptom.text}.", "bold")
    for title, runs in ((f"The latest {len(bad):,} of them:", bad), ("Healthy runs, to compare:", healthy)):
        rows = [(run.id[:12], words.moment(iso(run.start)), *words.exchange(run)) for run in runs]
        yield from ("", title, table(["=Run", "=Start", "Asked", "Answered"], rows)) if rows else ()
    yield ""
    yield f"To read one, use --id. To make a test of them, run: whobroke eval cases --incident {incident.id}"


def run_detail(run: Run, prices: dict[str, Price]) -> Iterator[RenderableType]:
    path = path_of(run)
    steps = path.steps
    yield safe(f"Run {run.id}", "bold")
    said = [(name, text and shorten(text, 400)) for name, text in (("Question", run.question), ("Answer", run.answer))]
    yield fields([*facts_of(run, prices), *said])
    yield ""
    rows = ((*line[:4], safe(line.detail, width=400)) for line in steps_of(path, prices, steps[:200]))
    yield table([">#", ">At", "Agent", "Step", "Detail"], rows)
    if len(steps) > 200:
        yield safe(f"  and {plural(len(steps) - 200, 'more step')}")
