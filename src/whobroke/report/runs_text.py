"""Runs, for the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from whobroke.measure.cost import totals
from whobroke.model.clock import iso
from whobroke.model.run import Run
from whobroke.model.settings import Price
from whobroke.model.text import plural, shorten
from whobroke.report import words
from whobroke.report.run_steps import facts_of, steps_of, tokens
from whobroke.report.terminal import fields, safe, table


def run_table(runs: Sequence[Run], prices: dict[str, Price]) -> RenderableType:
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
        )

    return table(["=Run", "=Start (UTC)", "=Status", "Agents", ">Tokens in / out", ">Cost"], map(row, runs))


def run_detail(run: Run, prices: dict[str, Price]) -> Iterator[RenderableType]:
    steps = steps_of(run, prices)
    yield safe(f"Run {run.id}", "bold")
    yield fields(facts_of(run, prices))
    yield ""
    yield table([">At", "Agent", "Step", "Detail"], ((*step[:3], safe(step.detail, width=400)) for step in steps[:200]))
    if len(steps) > 200:
        yield safe(f"  and {plural(len(steps) - 200, 'more step')}")
