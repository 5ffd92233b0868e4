import json
import os

import pytest

from tests.servers import small_run
from tests.sources.stand_ins import spans_in
from tests.spans import request

for name in [
    name for name in os.environ if name.startswith(("LANGFUSE", "LANGSMITH", "LANGCHAIN", "PHOENIX", "MLFLOW"))
]:
    del os.environ[name]


@pytest.fixture
def start():
    started = []

    def one(kind, spans=(), **options):
        started.append(kind(**options))
        started[-1].add(spans)
        return started[-1]

    yield one
    for each in started:
        each.close()


@pytest.fixture
def recent(tmp_path):
    """Small runs that have just ended, as spans. `sent.json` then holds them as OTLP."""

    def make(*numbers, **options):
        path = tmp_path / "sent.json"
        path.write_text(json.dumps(request([span for number in numbers for span in small_run(number, **options)])))
        return spans_in(path)

    return make
