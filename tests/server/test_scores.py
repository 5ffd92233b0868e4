"""Scores as people send them: of a conversation, with a comment, and corrected later."""

import msgspec
import pytest

from tests.servers import everything_in, records, small_run
from tests.spans import T0, line
from whobroke.ingest.files import Reading
from whobroke.ingest.formats.source import Source
from whobroke.live.importing import import_files
from whobroke.live.intake import Intake
from whobroke.live.measuring import Measurer
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.settings import Settings
from whobroke.queries.api import Answers
from whobroke.server.api import _Score
from whobroke.store import upkeep
from whobroke.store.database import Store

FIRST = {"trace_id": f"{1:032x}"}
CHAT = {"conversation_id": "chat", "time": T0 + 25}


def filled(folder, scores, settings=None, scores_first=False):
    """Three turns of one conversation, which end 10, 20 and 30 seconds after `T0`."""
    store, settings = Store(folder / "store.db", create=True), settings or Settings()
    spans = [each for n in (1, 2, 3) for each in small_run(n, n * 10, root={"session.id": "chat"})]
    (folder / "t.jsonl").write_text(line(spans))

    def send():
        for now, score in enumerate(scores, 1):
            remark = msgspec.convert({"name": "good"} | score, _Score).remark(now)
            Intake(store, settings.privacy).take([remark], Source("test"), now)
            Measurer(store, settings).finish(now)

    steps = [lambda: import_files(store, [folder / "t.jsonl"], [], settings, Reading(), lambda *_: None), send]
    for step in steps[:: -1 if scores_first else 1]:
        step()
    return store


@pytest.mark.parametrize("content", [True, False])
@pytest.mark.parametrize("scores_first", [True, False])
@pytest.mark.parametrize(
    ("scores", "values"),
    [
        pytest.param([FIRST | {"value": 0}, FIRST | {"value": 1}], [[0, 1], [], []], id="votes"),
        pytest.param([FIRST | {"value": v, "by": "ann"} for v in (0, 1, 0)], [[0], [], []], id="one person"),
        pytest.param([FIRST | {"value": 0, "by": by} for by in ("ann", "bo")], [[0, 0], [], []], id="two people"),
        pytest.param([CHAT | {"value": 0}], [[0], [0], []], id="a conversation so far"),
        pytest.param([CHAT | {"value": 1, "time": T0 + 40}, CHAT | {"value": 0}], [[1]] * 3, id="the later holds"),
    ],
)
def test_which_scores_count(tmp_path, scores, values, scores_first, content):
    store = filled(tmp_path, scores, Settings(privacy=PrivacySettings(content=content)), scores_first)
    assert [sorted(score.value for score in each.run.scores) for each in records(store)] == values


def test_a_comment_is_shown_with_its_run_and_erased_with_it(tmp_path):
    store = filled(tmp_path, [CHAT | {"value": 0, "comment": "Wrong order", "by": "ann"}])
    (score,) = Answers(store, Settings()).run(FIRST["trace_id"]).scores
    assert (score.comment, score.by) == ("Wrong order", "ann")
    upkeep.delete(store, [FIRST["trace_id"]])
    assert b"Wrong order" not in everything_in(store.path)
