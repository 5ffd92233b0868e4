"""A tick that takes over from the last says what a fresh one would, and works only on what is new."""

import gzip
import pickle
from collections import Counter

import pytest

from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.live import everything_in
from tests.worlds import SETTINGS, at, system
from whobroke.ingest.files import Reading
from whobroke.ingest.formats.logs import evaluation
from whobroke.ingest.formats.source import Source
from whobroke.loop import judging, recalling, replay
from whobroke.loop.importing import import_files
from whobroke.loop.intake import Intake
from whobroke.loop.measuring import measure_all
from whobroke.loop.rounds import desk_of
from whobroke.measure.batch import BatchWriter
from whobroke.model.change import Announcement
from whobroke.model.clock import to_datetime
from whobroke.model.live_settings import Retention
from whobroke.model.pickling import unpickled
from whobroke.report.jsonout import report_json
from whobroke.store import upkeep
from whobroke.store.database import Store


class Growing:
    def __init__(self, folder, monkeypatch):
        faults = Fault("drops", "finder", 16, 0.9)
        self.runs = list(play(system(faults, days=20, runs_per_day=40)))
        self.folder, self.store, self.day, self.work = folder, Store(folder / "store.db", create=True), 0, Counter()
        monkeypatch.setattr(recalling, "RUNS", 30)
        for owner, name in ((replay, "tick"), (replay, "learn"), (BatchWriter, "add")):
            monkeypatch.setattr(owner, name, self._counted(name, getattr(owner, name)))

    def _counted(self, name, function):
        def counted(*given, **named):
            self.work[name] += 1
            return function(*given, **named)

        return counted

    def grow(self, day, version="v1"):
        write_history(path := self.folder / "more.gz", (r for r in self.runs if at(self.day) < r.end <= at(day)))
        path.write_bytes(
            gzip.decompress(path.read_bytes()).replace(
                b'"v1"}},{"key":"gen_ai.input', f'"{version}"}}}},{{"key":"gen_ai.input'.encode()
            )
        )
        import_files(self.store, [path], (), SETTINGS, Reading(), lambda *_: None)
        self.day = day

    def _judge(self):
        return judging.judge(self.store, SETTINGS, self.folder / "none.toml", at(self.day))

    def tick(self):
        """The report, and the work that it took. It must equal the report of a tick that remembers nothing."""
        self.work.clear()
        judgement, work = self._judge(), self.work.copy()
        with self.store.writing():
            self.store.rows("SAVEPOINT bare")
            self.store.rows("DELETE FROM batches")
            self.store.rows("DELETE FROM memos")
            afresh = self._judge().report
            self.store.rows("ROLLBACK TO bare")
        assert report_json(judgement.report) == report_json(afresh)
        assert judging.record(desk_of(self.store, SETTINGS), judgement, at(self.day))
        return judgement.report, work


@pytest.fixture
def growing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Growing(tmp_path, monkeypatch)


def test_through_new_hours_a_late_score_a_decision_and_a_deletion(growing):
    for day, version in ((3, "v1"), (15, "v2"), (16.5, "v2"), (18, "v1")):
        growing.grow(day, version)
        report, _ = growing.tick()
    assert {each.summary for each in report.workflows[0].changes} == {"version v1 → v2", "version v2 → v1"}
    assert [each.causes[0].component for each in report.incidents] == ["finder"]

    growing.grow(18.25)
    _, work = growing.tick()
    assert (work["tick"] <= 12, work["learn"], work["add"] <= 45) == (True, 0, True)

    run, intake = next(each for each in growing.runs if each.start > at(17.1)), Intake(growing.store, None)
    score = next(each for each in run.scores if not each.agent)
    intake.take([evaluation(run.id * 2, "", score.name, 0.5, run.end, None, None)], Source("test"), at(18))
    measure_all(growing.store, SETTINGS)
    _, work = growing.tick()
    assert (24 <= work["tick"] <= 30, work["learn"], work["add"] <= 60) == (True, 0, True)

    intake.decide([Announcement(to_datetime(at(16)), "deploy", "a deploy", "finder")])
    report, work = growing.tick()
    assert ("a deploy" in [each.summary for each in report.incidents[0].changes], work["tick"] > 48) == (True, True)

    gone = growing.runs[100].id * 2
    assert gone.encode() in everything_in(growing.store.path)
    upkeep.delete(growing.store, [gone])
    assert gone.encode() not in everything_in(growing.store.path)
    assert growing.tick()[1]["learn"]


def test_retention_does_not_make_every_hour_be_judged_again(growing):
    growing.grow(18)
    growing.tick()
    for day in (18, 18.25, 18.5):
        upkeep.prune(growing.store, Retention(days=12), at(day))
        growing.grow(day + 0.25)
        report, work = growing.tick()
    assert [each.causes[0].component for each in report.incidents] == ["finder"]
    assert (work["tick"] <= 12, work["add"] <= 75) == (True, True)


def test_a_store_from_elsewhere_cannot_run_code():
    with pytest.raises(pickle.UnpicklingError):
        unpickled(pickle.dumps(print))
