"""Writes measured runs as Parquet, for the user's own tools. No prompt or payload is in it."""

from typing import Any, Final

import pyarrow
import pyarrow.parquet

from whobroke.ingest.buckets import reaching
from whobroke.measure.record import Record
from whobroke.model.places import Url
from whobroke.signals.metric import Key, Metric, shown

_TEXT, _TIME = pyarrow.string(), pyarrow.timestamp("ns", "UTC")
_VERSION: Final = {"whobroke_parquet": "1"}
_RUNS: Final = pyarrow.schema(
    {
        **dict.fromkeys(("run_id", "workflow", "environment", "version", "conversation", "status"), _TEXT),
        "start_time": _TIME,
        "end_time": _TIME,
        "spans": pyarrow.int64(),
        "agents": pyarrow.list_(_TEXT),
        "labels": pyarrow.map_(_TEXT, _TEXT),
    },
    _VERSION,
)
_METRICS: Final = pyarrow.schema(
    {"run_id": _TEXT, "start_time": _TIME, "metric": _TEXT, "value": pyarrow.float64()}, _VERSION
)


class Export:
    def __init__(self, with_content: bool) -> None:
        self._with_content = with_content
        self._metrics: dict[Key, tuple[Metric, str] | None] = {}
        self._runs: list[tuple[Any, ...]] = []
        self._values: list[tuple[Any, ...]] = []

    def add(self, record: Record) -> None:
        run = record.run
        texts = run.id, run.workflow, run.environment, run.version, run.conversation, run.status
        self._runs.append((*texts, run.start, run.end, run.spans, run.agents, list(run.labels.items())))
        for key, value in record.values.items():
            if key not in self._metrics:
                self._metrics[key] = self._named(Metric(*key))
            if known := self._metrics[key]:
                self._values.append((run.id, run.start, known[1], float(shown(known[0], value))))

    def _named(self, metric: Metric) -> tuple[Metric, str] | None:
        """Some names quote a payload's fields."""
        quotes = metric.is_shape or metric.role == "verdict"
        return None if metric.spec.hidden or (quotes and not self._with_content) else (metric, metric.name)

    def write(self, folder: Url, name: str) -> None:
        for kind, schema, rows in (("runs", _RUNS, self._runs), ("metrics", _METRICS, self._values)):
            columns = list(zip(*rows, strict=True)) or [()] * len(schema)
            sink = pyarrow.BufferOutputStream()
            pyarrow.parquet.write_table(
                pyarrow.table(list(map(list, columns)), schema=schema), sink, compression="zstd"
            )
            with reaching(folder, "written to") as (system, path):
                system.makedirs(f"{path}/{kind}", exist_ok=True)
                system.pipe_file(f"{path}/{kind}/{name}.parquet", sink.getvalue().to_pybytes())
