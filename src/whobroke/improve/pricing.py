"""What an agent would cost a month on another model, if it read and wrote as many tokens as now."""

import numpy as np
from msgspec import Struct

from whobroke.measure.survey import Survey
from whobroke.measure.table import Table
from whobroke.model.clock import DAY
from whobroke.model.metric import Metric
from whobroke.model.run import Call, Usage
from whobroke.model.settings import Price
from whobroke.pricing import call_cost


class MonthlyCost(Struct):
    model: str
    current: bool
    usd_per_month: float | None
    """None if the model has no known price, or the traces have no tokens."""


def monthly_costs(
    table: Table, survey: Survey, prices: dict[str, Price], agent: str, wanted: str | None
) -> list[MonthlyCost]:
    """Its model of now, and then the wanted one, or else the others of this workflow. No caching is assumed."""
    last = int(table.end.max())
    recent = table.end > last - 14 * DAY
    runs_a_month = 30 * int(recent.sum()) / max((last - int(table.start[recent].min())) / DAY, 1)
    calls = runs_a_month * survey.model_calls[agent] / max(survey.runs, 1)
    tokens = [table.columns.get(Metric(kind, "agent", agent, agent, "")) for kind in ("tokens_in", "tokens_out")]
    means = [round(float(np.expm1(column.values[-1000:]).mean())) for column in tokens if column]
    used = {
        m.detail: c.values[-50:].mean() for m, c in table.columns.items() if m[:3] == ("uses_model", "agent", agent)
    }
    current = max(used, key=used.__getitem__, default=None)
    others = [wanted] if wanted else [metric.owner for metric in table.columns if metric.owner_kind == "model"]

    def priced(model: str) -> MonthlyCost:
        each = call_cost(Call("model", model, 0, last, last, usage=Usage(*means)), prices) if means else None
        return MonthlyCost(model, model == current, None if each is None else round(each * calls, 2))

    return [priced(model) for model in dict.fromkeys(filter(None, [current, *others]))][:8]
