"""Estimates what an agent would cost a month on another model, with as many tokens as now."""

import numpy as np
from msgspec import Struct

from whobroke.measure.survey import Survey
from whobroke.measure.table import Table
from whobroke.model.run import Call, Usage
from whobroke.model.settings import Price
from whobroke.pricing import call_cost
from whobroke.signals.metric import metric_for


class MonthlyCost(Struct):
    model: str
    current: bool
    usd_per_month: float | None
    """None if the model has no known price, or the traces have no tokens."""


def monthly_costs(
    table: Table, survey: Survey, runs_a_month: float, prices: dict[str, Price], agent: str, wanted: str | None
) -> list[MonthlyCost]:
    """Its model of now, and then the wanted one, or else the others of this workflow. No caching is assumed."""
    last = int(table.end.max())
    calls = runs_a_month * survey.model_calls[agent] / max(survey.runs, 1)
    tokens = [table.columns.get(metric_for(role, "agent", agent)) for role in ("text_read", "text_written")]
    means = [round(float(np.expm1(column.values[-1000:]).mean())) for column in tokens if column]
    used = {
        m.detail: table.column(m).values[-50:].mean()
        for m in table.columns
        if m[:3] == metric_for("model_choice", "agent", agent)[:3]
    }
    current = max(used, key=used.__getitem__, default=None)
    others = [wanted] if wanted else [metric.owner for metric in table.columns if metric.owner_kind == "model"]

    def priced(model: str) -> MonthlyCost:
        each = call_cost(Call("model", model, 0, last, last, usage=Usage(*means)), prices) if means else None
        return MonthlyCost(model, model == current, None if each is None else round(each * calls, 2))

    return [priced(model) for model in dict.fromkeys(filter(None, [current, *others]))][:8]
