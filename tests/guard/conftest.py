import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.spans import read
from whobroke.guard.testing import ping_pong, scripted_model, swarm, two_writers  # noqa: F401
from whobroke.model.settings import Settings
from whobroke.signals.findings import findings_of


class Recording:
    def __init__(self, folder):
        self.provider, self._exporter, self._folder = TracerProvider(), InMemorySpanExporter(), folder
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    @property
    def text(self):
        return "\n".join(json.dumps(json.loads(span.to_json())) for span in self._exporter.get_finished_spans())

    def runs(self):
        found = read(self._folder, self.text)[0]
        for run in found:
            findings_of(run, Settings())
        return found


@pytest.fixture
def recording(tmp_path, monkeypatch):
    """The real SDK, as this test's global provider."""
    made = Recording(tmp_path)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", made.provider)
    return made
