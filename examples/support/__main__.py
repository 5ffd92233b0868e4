"""A support assistant for whobroke's own documentation, in two designs. See docs/tutorial.md.

python examples/support two --out two.jsonl.gz

With no --url it starts a small chat model on this machine. Other servers' keys are read from OPENAI_API_KEY.
"""

import argparse
import csv
import gzip
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SimpleSpanProcessor

from whobroke import score
from whobroke.guard import Guard

HERE = Path(__file__).parent
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("design", choices=["eight", "two"])
    parser.add_argument("--ask", help="One question, in place of those in questions.csv.")
    parser.add_argument(
        "--out", type=Path, help="The traces, gzipped. They also go to OTEL_EXPORTER_OTLP_ENDPOINT if set."
    )
    parser.add_argument("--results", type=Path, help="Whether each question was answered, for `whobroke eval compare`.")
    parser.add_argument("--fault", choices=["half-index", "dropped-field", "slow-tool"], help="For the design `two`.")
    parser.add_argument(
        "--seed", type=int, default=0, help="For the order of the questions, and which are asked again."
    )
    parser.add_argument("--url", help="An OpenAI-compatible server.")
    parser.add_argument("--model", default=SMALL)
    return parser.parse_args()


@contextmanager
def own_server(model: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = [Path(sys.executable).with_name("transformers"), "serve", model, "--host", "127.0.0.1", "--port", str(port)]
    serve += ["--device", "cpu", "--dtype", "float32"]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(serve, stdout=log, stderr=log) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(1)
            else:
                log.seek(0)
                sys.exit(f"The model's server did not start:\n{log.read()}")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def start_tracing(stack: ExitStack, out: Path | None) -> None:
    provider = TracerProvider(resource=Resource({"service.name": "support"}))
    if out:
        file = stack.enter_context(gzip.open(out, "wt", encoding="utf-8"))  # noqa: SIM115
        exporter = ConsoleSpanExporter(out=file, formatter=lambda span: span.to_json(indent=None) + "\n")
        provider.add_span_processor(SimpleSpanProcessor(exporter))
    if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    stack.callback(provider.shutdown)


def questions(seed: int) -> list[dict]:
    """Each once, and a few popular ones again."""
    with (HERE / "questions.csv").open(encoding="utf-8", newline="") as file:
        rows, rng = list(csv.DictReader(file)), random.Random(seed)
    rows += rng.choices(rows[::6], k=8)
    return rng.sample(rows, len(rows))


def main() -> None:
    given = options()
    import parts
    from eight import Eight
    from library import Library
    from two import Two

    with ExitStack() as stack:
        url = given.url or stack.enter_context(own_server(given.model))
        model = parts.Model(url, given.model, os.environ.get("OPENAI_API_KEY", "none") if given.url else "none")
        library = Library(HERE.parents[1] / "docs", 0.5 if given.fault == "half-index" else 1)
        tools = library, model, HERE / "simulated.log"
        model.say(
            "Say hello.",
            library.rerank("warm up", library.search("How do I import traces?") or [{"text": "-"}])[0]["text"],
            2,
        )
        start_tracing(stack, given.out)
        assistant = Eight(*tools) if given.design == "eight" else Two(*tools, given.fault)
        guard, passed = Guard(budget_seconds=120), {}
        for row in [{"question": given.ask}] if given.ask else questions(given.seed):
            with guard.run("answer"):
                reply = assistant.answer(row["question"])
                if "page" in row:
                    cited = row["page"] in reply["sources"]
                    score("cites_right_page", cited)
                    passed.setdefault(row["question"], cited and row["says"].lower() in reply["answer"].lower())
            print(row["question"], json.dumps(reply, ensure_ascii=False), sep="\n  ", flush=True)
    if given.results:
        with given.results.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([("case", "passed"), *sorted(passed.items())])


if __name__ == "__main__":
    main()
