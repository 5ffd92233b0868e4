"""Finds, in the monitor's report, the moments at which an agent's work may have got worse."""

from collections.abc import Iterator
from typing import Final, Literal, NamedTuple

from whobroke.judging.verdicts import Series
from whobroke.model.clock import DAY, parse_time
from whobroke.model.verdict import Report, WorkflowReport

RECENT: Final = 14 * DAY
_SURE: Final = 0.9
_SUSPECTED: Final = 0.1


class Doubt(NamedTuple):
    cause: Literal["change", "incident", "sample", "upstream"]
    why: str
    since: int


def doubts_in(report: Report, workflow: WorkflowReport, series: Series, now: int) -> Iterator[Doubt]:
    """A change to something other than an agent, such as a release or a model, may concern every agent."""
    agents, question = {each.agent for each in workflow.agents}, series.question
    for change in workflow.changes:
        concerned = not series.agent or change.component == series.agent or change.component not in agents
        if concerned and question.cares_about(change) and now - RECENT < (since := parse_time(change.time)) < now:
            yield Doubt(
                "change", f"There was a change to {change.component or 'the workflow'}: {change.summary}.", since
            )
    for incident in report.incidents if series.agent else ():
        undecided = incident.is_open and incident.workflow == workflow.name and incident.causes[0].confidence < _SURE
        suspects = {each.component for each in incident.causes if each.confidence >= _SUSPECTED} | {*incident.victims}
        concerned = series.agent in suspects or incident.causes[0].confidence < 0.5 or not suspects <= agents
        harms_users = any(each.breached and each.unit in ("share", "score") for each in incident.evidence)
        if undecided and concerned and harms_users and now - RECENT < (since := parse_time(incident.onset)):
            yield Doubt("incident", f"It is a suspect in incident {incident.id}.", since)
