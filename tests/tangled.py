"""A history with all that makes it hard to share out: conversations, linked traces, and scores that travel apart."""

import gzip
import json

from benchmarks.history import as_exported, write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.spans import pairs
from tests.worlds import system


def write_tangled(folder, runs_per_day=60):
    """Makes `whole.jsonl.gz`, the same as an exporter's objects under `bucket/`, and `scores.csv`."""
    write_history(
        whole := folder / "whole.jsonl.gz",
        play(system(Fault("drops", "finder", 4, 0.9), days=6, runs_per_day=runs_per_day)),
    )
    documents = [json.loads(line) for line in gzip.decompress(whole.read_bytes()).splitlines()]
    numbers, logs = {}, []
    for span in (span for each in documents for span in each["resourceSpans"][0]["scopeSpans"][0]["spans"]):
        number = numbers.setdefault(trace := span["traceId"], len(numbers))
        if "parentSpanId" not in span:
            span["attributes"] += pairs({"gen_ai.conversation.id": f"talk-{number // 40}-{number % 13}"})
        elif span["name"] == "invoke_agent writer" and number % 3 == 0:
            span["traceId"], span["links"] = trace[::-1], [{"traceId": trace}]
        elif span["name"].startswith("chat") and number % 2:
            span["attributes"] += pairs(named := {"gen_ai.response.id": span["spanId"]})
            score = named | {"gen_ai.evaluation.name": "polite", "gen_ai.evaluation.score.value": number % 7 / 7}
            given = {"eventName": "gen_ai.evaluation.result", "timeUnixNano": span["endTimeUnixNano"]}
            logs.append(given | {"attributes": pairs(score)})
    whole.write_bytes(gzip.compress("".join(json.dumps(each) + "\n" for each in documents).encode(), 1))
    scored = json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}).encode() + b"\n"
    objects = [*as_exported(whole), ("late/logs_1.json", scored), ("metrics_1.json", b'{"resourceMetrics": [{}]}')]
    for name, data in objects:
        (folder / "bucket" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "bucket" / name).write_bytes(data)
    whole.write_bytes(whole.read_bytes() + gzip.compress(scored))
    rows = [f"{trace},liked,{number % 2}" for trace, number in numbers.items() if number % 5 == 0]
    (folder / "scores.csv").write_text("\n".join(["run_id,name,value", *rows, f"{'f' * 32},liked,1"]))
    return folder
