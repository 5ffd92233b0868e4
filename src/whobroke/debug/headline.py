"""Says in a sentence or two what an incident's culprit does, and what the worst harm is."""

from collections.abc import Mapping, Sequence
from typing import Final

from whobroke.debug import advice
from whobroke.model.component import Component
from whobroke.model.text import amount, listing
from whobroke.model.verdict import Evidence
from whobroke.signals.declaration import EXPENSE
from whobroke.signals.metric import Metric

_NOT_SURE: Final = "The cause is not yet sure. "


def headline(
    culprit: Component, fault: str, evidence: Mapping[Metric, Evidence], victims: Sequence[str], sure: bool
) -> str:
    """`evidence` has the metrics that can breach, or that lead from the culprit to one that did."""
    if culprit.kind == "traffic":
        return (
            _NOT_SURE * (not sure) + "The incoming requests have changed, and no component has." + _harm(evidence, ())
        )
    own = {metric: each for metric, each in evidence.items() if metric.component == culprit and _size(metric, each)}
    # What is wrong in an output says more than what is missing from it, and either says more than a score does.
    lead = max(
        own,
        key=lambda m: (
            m.family not in EXPENSE,
            advice.fault_of(m) == fault,
            not m.is_score,
            bool(m.spec.verb),
            _size(m, own[m]),
        ),
        default=None,
    )
    who = f"{_NOT_SURE * (not sure)}The {culprit.kind} {culprit.name}"
    first = (
        f"{who} {_does(lead, own[lead])}."
        if lead
        else f"{who} {'' if sure else 'may be why, if it '}{advice.does(fault)}."
    )
    if not lead or lead.family in EXPENSE or not lead.spec.worse:
        first += _harm({metric: each for metric, each in evidence.items() if metric != lead}, victims)
    elif victims:
        first += f" As a result, {listing(victims)} {'does' if len(victims) == 1 else 'do'} worse."
    return first


def _size(metric: Metric, row: Evidence) -> float:
    """How far it moved, as a share of its larger level unless it is a share itself."""
    before = row.before.value if row.before else 0.0
    return abs(row.after.value - before) / (1 if row.unit == "share" else max(abs(before), abs(row.after.value), 1e-9))


def _does(metric: Metric, row: Evidence) -> str:
    verb, absent = metric.spec.verb, metric.spec.worse == "lower"
    if not (verb and row.unit == "share"):
        return f"{advice.does(advice.fault_of(metric))}: {_moved(row)}"

    def share(value: float) -> str:
        return amount(1 - value if absent else value, "share")

    was = f" (it was {share(row.before.value)})" if row.before else ""
    return f"now {metric.deed} in {share(row.after.value)} of runs{was}"


def _moved(row: Evidence) -> str:
    now = amount(row.after.value, row.unit)
    if not row.before:
        return f"{row.what} stands at {now}"
    way = "rose" if row.after.value > row.before.value else "fell"
    return f"{row.what} {way} from {amount(row.before.value, row.unit)} to {now}"


def _harm(evidence: Mapping[Metric, Evidence], victims: Sequence[str]) -> str:
    """Wrong or failed work is worse than any rise in time or cost."""
    harms = [metric for metric in evidence if metric.spec.worse and metric.family not in EXPENSE]
    if worst := max(harms, key=lambda each: (evidence[each].breached, _size(each, evidence[each])), default=None):
        where = "the whole run" if evidence[worst].where == "whole run" else evidence[worst].where
        return f" For {where}, {_moved(evidence[worst])}."
    return f" That also affects {listing(victims)}." if victims else ""
