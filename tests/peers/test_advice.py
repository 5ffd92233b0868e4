"""What `doctor` and the connect page advise, for the libraries that are too heavy for `make test`."""

import pytest

from tests.advice import cases, recorded_tools
from tests.advice.running import Bench


@pytest.fixture
def bench(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    yield (started := Bench(tmp_path, lambda: request.getfixturevalue("mlflow")))
    started.backend.close()


@pytest.mark.parametrize("framework", cases.frameworks(in_peers=True))
def test_connecting_a_framework_gives_its_whole_run(bench, framework):
    cases.check_connecting(bench, framework)


@pytest.mark.parametrize("case", cases.cases(in_peers=True))
def test_a_recipe_adds_what_was_lacking(bench, case):
    cases.check_recipe(bench, case)


@pytest.mark.parametrize("framework", recorded_tools.frameworks(in_peers=True))
def test_a_recording_answers_for_a_frameworks_tool(bench, framework):
    recorded_tools.check_playback(bench, framework)
