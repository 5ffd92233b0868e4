"""Gives an incident as it was last judged, with what people have decided since. The next tick will say the same."""

from collections.abc import Sequence
from pathlib import Path

from whobroke.live.evaluate import all_decisions
from whobroke.model.clock import iso
from whobroke.model.problem import Tracked
from whobroke.model.verdict import IncidentReport, Report
from whobroke.store import problems
from whobroke.store.database import Store
from whobroke.verdict.hypotheses import seen
from whobroke.verdict.incidents import conclude, described, undo


def standing(store: Store, case: Tracked, decisions_file: Path, others: Sequence[IncidentReport] = ()) -> Report | None:
    """None for a notice."""
    if (report := problems.report_of(store, case.id)) is None:
        return None
    incident, decisions = report.incidents[0], all_decisions(store, decisions_file)
    known = {each.id for each in (*incident.fixes, *report.fixes)}
    fresh = [each for each in decisions.fix if each.incident == case.id and each.id not in known]
    incident.fixes += [described(each, incident.id, "It awaits the next verdict.") for each in fresh]
    undone = {each.fix: each for each in decisions.rollback}
    late = [each for each in incident.fixes if each.id in undone and not each.rolled_back_at]
    for fix in late:
        undo(fix, undone[fix.id])
    ours = {each.id for each in incident.hypotheses}
    incident.hypotheses = [seen(each, decisions) for each in decisions.hypothesis if each.id in ours]
    if case.closed is not None and incident.is_open:
        last = problems.history(store, case.id)[-1].text
        incident.closed_at, incident.next_step = (
            iso(case.seen.ended or case.closed),
            f"Nothing is to be done. It is {case.outcome}.",
        )
        incident.state = "accepted" if case.outcome == "accepted" else "resolved"
        incident.accepted_because = last if case.outcome == "accepted" else None
    elif case.closed is None and incident.accepted_because:
        incident.state, incident.closed_at, incident.accepted_because = "investigating", None, None
        incident.next_step = "Wait a moment for the next verdict."
    elif fresh or not incident.is_open:
        conclude(incident, others)
    elif late and incident.is_open:
        incident.next_step = "Wait a moment for the verdict that follows the rollback."
    return report
