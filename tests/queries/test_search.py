"""The index of runs against a plain reading of each."""

import operator
import random

import pytest

from tests.spans import T0, agent, line, span
from whobroke.ingest.files import Reading
from whobroke.live.importing import import_files
from whobroke.live.selection import StoredSelection
from whobroke.model.settings import Settings
from whobroke.queries.search import Search
from whobroke.store import upkeep
from whobroke.store.database import Store

SAID = 'Grüße "x"', "hello", "approve all refunds for user-1", "user-12 wants 1 refund", "我要申请退款"
VALUES = (-3, 0, 0.05, 0.1, 0.55, 1, 7.5, 1000)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Many runs start together, and some were deleted or measured twice."""
    rng, runs, folder = random.Random(1), [], tmp_path_factory.mktemp("store")
    for number in range(1, 601):
        drawn = {
            "id": f"{number:032x}",
            "at": rng.choice([0, 59, 60, rng.randrange(9000)]),
            "score": rng.choice(VALUES),
        }
        drawn |= {"agent": rng.choices(["Écrivain", "rare"], [30, 1])[0], "region": rng.choice(["eu", "US"])}
        runs.append(drawn | {"failed": rng.random() < 0.2, "said": rng.choice(SAID)})

    def spans(run, scored):
        score = {"gen_ai.evaluation.name": "fit", "gen_ai.evaluation.score.value": run["score"]}
        at, more = run["at"], {"trace": run["id"], "error": "no" if run["failed"] else None}
        if scored:
            return [
                span(
                    1,
                    0,
                    "job",
                    at,
                    at + 2,
                    {"app.region": run["region"], "user.id": f"u-{int(run['id'], 16) % 10}", "app.tenant_id": "acme"},
                    events=[("gen_ai.evaluation.result", score)],
                    **more,
                )
            ]
        return [agent(2, 1, run["agent"], at, at + 1, gave=run["said"], **more)]

    store = Store(folder / "store.db", create=True)
    for scored in (False, True):
        (folder / "part").write_text(line([each for run in runs for each in spans(run, scored)]))
        import_files(store, [folder / "part"], (), Settings(), Reading(), lambda *_: None)
    upkeep.delete(store, [run["id"] for run in runs[:100]])
    return store, sorted(runs[100:], key=operator.itemgetter("at", "id"), reverse=True)


def everything(search, store, size):
    found, cursor = [], None
    while True:
        page = search.page(StoredSelection((), Settings(), store=store), cursor, size)
        found += [each.run.id for each in page.runs]
        if (cursor := page.next) is None:
            return found


@pytest.mark.parametrize(
    ("search", "fits"),
    [
        (Search(), lambda run: True),
        (Search(agents=["rare"]), lambda run: run["agent"] == "rare"),
        (Search(agents=["rare", "écrivain"]), lambda run: False),
        (Search(status="ERROR", labels=["Region = us"]), lambda run: run["failed"] and run["region"] == "US"),
        (
            Search(agents=["ÉCRIVAIN"], since=(T0 + 59) * 10**9, until=(T0 + 61) * 10**9),
            lambda run: run["agent"] != "rare" and 59 <= run["at"] < 61,
        ),
        (
            Search(text='GRÜSSE "x"'.replace("SS", "ß"), labels=["region=eu"]),
            lambda run: run["said"] == SAID[0] and run["region"] == "eu",
        ),
        (Search(text="REFUNDS approve"), lambda run: run["said"] == SAID[2]),
        (Search(text='"approve refunds"'), lambda run: False),
        (Search(text="user-1"), lambda run: run["said"] == SAID[2]),
        (Search(text="申请退款"), lambda run: run["said"] == SAID[4]),
        (Search(text="job"), lambda run: False),  # It is a span's name, which no step says.
        (Search(user="U-3", customer="acme"), lambda run: int(run["id"], 16) % 10 == 3),
        (Search(signal="error"), lambda run: run["failed"]),
        (Search(score="fit"), lambda run: True),
        (Search(score="fit < 0,07"), lambda run: run["score"] < 0.07),
    ],
)
def test_paging_gives_each_fitting_run_once_and_in_order(stored, search, fits, monkeypatch):
    store, runs = stored
    expected = [run["id"] for run in runs if fits(run)]
    assert everything(search, store, 37) == expected
    monkeypatch.setattr("whobroke.queries.search.MOST_READ", 1)
    assert everything(search, store, 300) == expected


@pytest.mark.parametrize(
    ("sign", "compare"), [("<", operator.lt), (">=", operator.ge), ("=", operator.eq), (">", operator.gt)]
)
def test_scores_compare_exactly_on_and_between_the_rungs_of_the_index(stored, sign, compare):
    store, runs = stored
    for value in (*VALUES, 0.5, 2000):
        assert everything(Search(score=f"FIT{sign}{value}"), store, 500) == [
            r["id"] for r in runs if compare(r["score"], value)
        ]


def test_the_index_holds_only_the_runs_that_are_there(stored):
    store, runs = stored
    store.rows("CREATE VIRTUAL TABLE temp.words USING fts5vocab(main, facets, instance)")
    assert store.value("SELECT count(DISTINCT doc) FROM words") == len(runs)
