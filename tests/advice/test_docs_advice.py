"""What the docs tell users to give to other programs."""

import re
from pathlib import Path
from typing import get_args

import yaml
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from anthropic.types import Model
from openai.types import ChatModel

from whobroke.llm.client import Model as Client
from whobroke.llm.replies import Reply
from whobroke.model.run import Usage

ROOT = Path(__file__).parents[2]
NAMING_MODELS = ["docs/*.md", "examples/**/*.py", "examples/**/*.toml", "src/whobroke/**/asking.py"]
NAMING_MODELS += ["README.md", "src/whobroke/demo/*.py"]


def test_examples_name_only_models_that_are_served_and_priced():
    """OpenAI's client also lists retired models, so only those of its newest generation count."""
    newest = max(re.findall(r"gpt-(\d)\b", " ".join(get_args(ChatModel))))
    current = {name for name in get_args(ChatModel) if name.startswith(f"gpt-{newest}")}
    current |= set(get_args(get_args(Model)[0])) - set(DEPRECATED_MODELS)
    texts = [path.read_text(encoding="utf-8") for pattern in NAMING_MODELS for path in ROOT.glob(pattern)]
    named = set(re.findall(r"\b(?:gpt-\d|claude-(?:\d|[a-z]+-\d))(?:[\w.-]*\w)?", "\n".join(texts)))
    assert (len(named) > 2, named - current) == (True, set())
    for name in named:
        assert Client(name, "http://127.0.0.1").cost(Reply(usage=Usage(1000, 100)), {}), name


def test_the_collectors_filter_lets_through_only_what_the_service_keeps(serve):
    """No Collector is at hand, so the filter's two conditions are read from the recipe and applied here."""
    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/send-to-both.md").read_text(), re.S)[1])
    pipelines = config["service"]["pipelines"]
    assert {name.partition("/")[0] for each in pipelines.values() for name in each["exporters"]} == {"otlp_http"}
    (filtered,) = [each for each in pipelines.values() if "processors" in each]
    assert filtered["exporters"] == list(config["exporters"])

    (condition,) = config["processors"][filtered["processors"][0]]["log_conditions"]
    key = re.fullmatch(r'log.trace_id == TraceID\(0x0{32}\) and log.attributes\["(.+)"\] == nil', condition)[1]
    records = [
        {"body": {"stringValue": "Started."}},
        {"traceId": "a1" * 16, "eventName": "gen_ai.choice"},
        {"eventName": "gen_ai.evaluation.result", "attributes": [{"key": key, "value": {"stringValue": "chat-1"}}]},
    ]
    passed = [each for each in records if "traceId" in each or "attributes" in each]
    assert serve().post("/v1/logs", {"resourceLogs": [{"scopeLogs": [{"logRecords": passed}]}]}) == {}
