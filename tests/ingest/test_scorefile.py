import pytest

from tests.spans import TRACE, agent, one_run, span
from whobroke.ingest.scorefile import ScoreFile
from whobroke.model.clock import parse_time
from whobroke.model.errors import InputError, Skipped


def attached(tmp_path, text):
    run = one_run(tmp_path, [span(1, 0, "job", 0, 9, {"app.ticket_id": "T-7"}), agent(2, 1, "a", 1, 2)])
    (tmp_path / "scores.csv").write_text(text, encoding="utf-8")
    scores, skipped = ScoreFile(tmp_path / "scores.csv"), Skipped()
    scores.attach(run)
    scores.finish(skipped)
    return run.scores, skipped


@pytest.mark.parametrize(
    "text",
    [
        f"run_id,name,value\n{TRACE},csat,0.5\n",
        f"\ufeffTrace ID;CSAT\r\n\r\n{TRACE.upper()};0,5\r\n;\r\n",
        f"Scores for March\n\nrun\tcsat\tcomment\n{TRACE}\t50%\tfine, thanks\n",
        f'sep=,\nrun_id, csat\n{TRACE}, "0,5"\n',
        "Ticket ID,csat,other\nt-7,.5,N/A\n",
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    assert [(score.name, score.value) for score in attached(tmp_path, text)[0]] == [("csat", 0.5)]


@pytest.mark.parametrize("time", ["2030-03-25", "25/03/2030", "3/25/2030 12:00 AM", "25.03.2030", "25 Mar 2030"])
def test_dates(tmp_path, time):
    assert attached(tmp_path, f"run,ok,date\n{TRACE},yes,{time}\n")[0][0].time == parse_time("2030-03-25")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'run,sales\n{TRACE},"1,234"\n', "csv:2: '1,234' may have a decimal comma"),
        (f"run,ok,date\n{TRACE},1,03/04/2030\n", "csv:2: '03/04/2030' may have the day or the month first"),
        (f"run,csat\n{TRACE},4\nff,for\n", "csv:3: 'for' is not a number"),
        ("order,csat\n5,4\n", "no row matches any run by the attribute 'order'"),
        ("", "no header row"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        attached(tmp_path, text)


def test_rows_for_other_runs_are_counted(tmp_path):
    assert attached(tmp_path, f"run,csat\n{TRACE},4\nff,5\n")[1].count == 1
