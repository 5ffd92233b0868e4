"""Writes simulated runs as gzipped OTLP JSON Lines, with small spans or with real-sized prompts."""

import base64
import gzip
import json
import random
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path

import zstandard
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from benchmarks.simulation.traffic import WORDS
from whobroke.model.run import Run


def write_history(path: Path, runs: Iterable[Run], kilobytes_per_run: int = 0) -> int:
    """Returns the number of spans."""
    rng = random.Random(0)
    prose = " ".join(rng.choices(WORDS, k=400_000))
    return write_spans(path, (span for run in runs for span in _spans(run, rng, prose, kilobytes_per_run * 1000)))


def write_spans(path: Path, spans: Iterable[dict]) -> int:
    batch: list[dict] = []
    total = 0
    with gzip.open(path, "wt", compresslevel=1, encoding="utf-8") as file:

        def flush() -> None:
            part = {"resource": {"attributes": pairs({"service.name": "simulated"})}, "scopeSpans": [{"spans": batch}]}
            file.write(json.dumps({"resourceSpans": [part]}, separators=(",", ":")) + "\n")
            batch.clear()

        for span in spans:
            batch.append(span)
            total += 1
            if len(batch) == 512:  # As with the SDK's exporter, a run may be split between batches.
                flush()
        flush()
    return total


def protobuf_of(document: dict) -> bytes:
    for part in document["resourceSpans"]:
        for span in (span for scope in part["scopeSpans"] for span in scope["spans"]):
            for holder in (span, *span.get("links", ())):
                for key in {"traceId", "spanId", "parentSpanId"} & holder.keys():
                    holder[key] = base64.b64encode(bytes.fromhex(holder[key])).decode()
    return ParseDict(document, TracesData()).SerializeToString()


def _spans(run: Run, rng: random.Random, prose: str, size: int) -> Iterator[dict]:
    def span(number: int, parent: int, name: str, step, attributes: dict, agent: str | None = "") -> dict:
        scores = [score for score in run.scores if score.agent == agent]
        results = [{"gen_ai.evaluation.name": s.name, "gen_ai.evaluation.score.value": s.value} for s in scores]
        events = [
            {"name": "gen_ai.evaluation.result", "timeUnixNano": str(step.end), "attributes": pairs(r)} for r in results
        ]
        return {
            "traceId": run.id * 2,
            "spanId": _span_id(run, number),
            **({"parentSpanId": _span_id(run, parent)} if parent else {}),
            "name": name,
            "kind": 1,
            "startTimeUnixNano": str(step.start),
            "endTimeUnixNano": str(step.end),
            "attributes": pairs({"gen_ai.operation.name": name.partition(" ")[0]} | attributes),
            **({"events": events} if events else {}),
            "status": {"code": 2, "message": step.error} if step.error else {},
        }

    share = size // max(1, sum(call.kind == "model" for call in run.calls))
    for index, call in enumerate(run.calls):
        attributes = {"gen_ai.tool.name": call.name, "gen_ai.tool.call.arguments": json.dumps({"query": run.id})}
        if call.arguments is not None and call.result is not None:
            attributes["gen_ai.tool.call.arguments"] = json.dumps(call.arguments, ensure_ascii=False)
            attributes["gen_ai.tool.call.result"] = json.dumps(call.result, ensure_ascii=False)
        if call.kind == "model":
            attributes = {"gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4.1-mini"}
            if call.usage:
                attributes |= {
                    "gen_ai.usage.input_tokens": call.usage.input,
                    "gen_ai.usage.output_tokens": call.usage.output,
                }
            if share:
                at = rng.randrange(len(prose) - share)
                system = f"You are {run.agent_of(call)}, serving customer {run.id}. {prose[:3000]}"
                attributes["gen_ai.input.messages"] = messages(system=system, user=prose[at : at + share - 3500])
                attributes["gen_ai.output.messages"] = messages(assistant=prose[at : at + 500])
        operation = "chat" if call.kind == "model" else "execute_tool"
        yield span(1000 + index, 2 + call.turn, f"{operation} {call.name}", call, attributes)
    for index, turn in enumerate(run.turns):
        attributes = {"gen_ai.agent.name": turn.agent, "gen_ai.agent.version": "v1"}
        attributes["gen_ai.input.messages"] = messages(user=json.dumps(turn.input))
        attributes["gen_ai.output.messages"] = messages(assistant=json.dumps(turn.output))
        yield span(2 + index, 2 + turn.parent, f"invoke_agent {turn.agent}", turn, attributes, turn.agent)
    labels = {f"app.{name}": value for name, value in run.labels.items()}
    yield span(1, 0, "invoke_workflow job", run, {"gen_ai.workflow.name": "job"} | labels, None)


def _span_id(run: Run, number: int) -> str:
    """Like real ones, they neither repeat across traces nor compress."""
    return blake2b(f"{run.id} {number}".encode(), digest_size=8).hexdigest()


def messages(**texts: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in texts.items()])


def pairs(attributes: dict) -> list[dict]:
    keys = {str: "stringValue", int: "intValue", float: "doubleValue"}
    return [{"key": key, "value": {keys[type(v)]: str(v) if type(v) is int else v}} for key, v in attributes.items()]


def as_exported(history: Path, twice: float = 0.1) -> Iterator[tuple[str, bytes]]:
    """Names and contents, laid out as the Collector's S3 exporter does, in each of its encodings by turns.

    Each batch is dealt over two objects, so that most runs are split, and some objects are written twice.
    """
    rng = random.Random(0)
    with gzip.open(history) as lines:
        for line in lines:
            (part,) = json.loads(line)["resourceSpans"]
            spans = part["scopeSpans"][0]["spans"]
            for half in filter(None, (spans[::2], spans[1::2])):
                written = datetime.fromtimestamp(int(half[-1]["endTimeUnixNano"]) / 1e9, UTC)
                document = {"resourceSpans": [part | {"scopeSpans": [{"spans": half}]}]}
                suffix = rng.choice([".json", ".binpb"]) + rng.choice(["", ".gz", ".gz", ".zst"])
                data = json.dumps(document).encode() if ".json" in suffix else protobuf_of(document)
                data = (
                    gzip.compress(data, 1)
                    if ".gz" in suffix
                    else zstandard.compress(data)
                    if ".zst" in suffix
                    else data
                )
                for _ in range(1 + (rng.random() < twice)):
                    yield (
                        f"{written:year=%Y/month=%m/day=%d/hour=%H/minute=%M}/traces_{rng.randrange(10**9)}{suffix}",
                        data,
                    )
