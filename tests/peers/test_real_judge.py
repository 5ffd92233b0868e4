"""The judge against a real chat model on this machine."""

from benchmarks import peers
from tests.judging.test_on_a_store import sums
from tests.spans import line


def test_the_whole_path_with_a_real_small_model(whobroke, tmp_path):
    """The model is too weak to judge. So each call must end as a verdict or as a stated failure, within the cap."""
    (tmp_path / "t.jsonl").write_text("".join(map(line, sums(3, 99))))
    whobroke("import", "t.jsonl")
    with peers.chat_model(tmp_path) as server:
        settings = f'[judge]\nmodel = "{peers.SMALL_MODEL}"\nbase_url = "{server.url}/v1"\nmax_calls_per_day = 4\n'
        (tmp_path / "whobroke.toml").write_text(settings + "max_tokens = 60\n")
        question = "wrong", "--question", "Is the price wrong?", "--bad", "yes"
        tried = whobroke("signal", "try", *question, "--calls", 1, "--json").json
        whobroke("signal", "add", *question, "--yes")
        report = whobroke("check", "--judge", "--json").json
    assert len(tried["marked"] + tried["unmarked"]) + sum("gave no value" in each for each in tried["summary"]) == 1
    judge = whobroke("signal", "list", "--json").json["judges"]["judge"]
    verdicts = [s for run in whobroke("runs", "--json").json["runs"] for s in run["scores"] if s["name"] == "wrong"]
    failures = [each for each in judge["budget"]["failures"] if each]
    assert 3 <= judge["budget"]["calls"] == len(verdicts) + len(failures) <= 4
    assert judge["budget"]["unpriced"] == peers.SMALL_MODEL  # Only a reply that came is looked up in the prices.
    assert not any("connect" in each.lower() or "status" in each for each in failures)
    assert (report["incidents"], "judge_stopped" in {each["kind"] for each in report["notices"]}) == ([], True)
