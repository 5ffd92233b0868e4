"""Plays the demo's story: an incident, a fix that is refused, and one that is validated."""

from collections.abc import Iterable
from pathlib import Path
from typing import Final, NamedTuple

from msgspec.structs import replace

from whobroke.batch import decisions
from whobroke.batch.histories import gather, join
from whobroke.demo import timetable_desk
from whobroke.demo.travel_desk import DAYS, record
from whobroke.engine.baselines import Plan
from whobroke.ingest.files import Progress
from whobroke.ingest.selection import Selection
from whobroke.measure.batch import batches_of
from whobroke.measure.record import Record, record_of
from whobroke.model.settings import Settings
from whobroke.model.verdict import FixReport, Report
from whobroke.verdict.check import Judgement, judge
from whobroke.verdict.proposals import Ruling, find_incident, propose

_STRONGER: Final = "gpt-6-astra"


class Story(NamedTuple):
    report: Report
    rulings: list[Ruling]
    fixes: list[FixReport]
    later: Path
    decisions: Path


def tell(traces: Path, progress: Progress) -> Story:
    later, kept = traces.with_name("after-the-fix.jsonl.gz"), traces.with_name("decisions.toml")
    kept.unlink(missing_ok=True)
    records = _measured(traces, progress)
    judged = _judged(records, kept, progress)
    incident = judged.report.incidents[0]
    found, now = find_incident(judged, incident.id), judged.now or 0
    rulings = [
        propose(judged, found, incident.victims[0], "model", now, _STRONGER),
        propose(judged, found, incident.causes[0].component, "prompt", now),
    ]
    rulings[1].fix = replace(rulings[1].fix, note="the old prompt again")
    for ruling in (each for each in rulings if each.started):
        decisions.record(kept, ruling.fix)
    record(later, progress, range(DAYS, DAYS + 2))
    fixes = _judged([*records, *_measured(later, progress)], kept, progress).report.fixes
    return Story(judged.report, rulings, fixes, later, kept)


def tell_without_scores(traces: Path, progress: Progress) -> Report:
    """A second system, whose fault shows only in what is said."""
    timetable_desk.record(traces, progress)
    return judge(
        gather(Selection([traces], Settings(), progress=progress).runs(), Settings()), Settings(), Plan()
    ).report


def _measured(traces: Path, progress: Progress) -> list[Record]:
    return [record_of(run, Settings()) for run, _ in Selection([traces], Settings(), progress=progress).runs()]


def _judged(records: Iterable[Record], kept: Path, progress: Progress) -> Judgement:
    histories = join(batches_of(((each, False) for each in records), Settings()))
    return judge(histories, Settings(), Plan(decisions=decisions.read_decisions(kept)), progress, charts=True)
