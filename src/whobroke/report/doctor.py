"""Says what whobroke can see in some traces, what it assumed, and how to add the rest."""

import json
from collections.abc import Iterator
from typing import Final

from msgspec import Struct
from rich.console import RenderableType
from rich.padding import Padding

from whobroke.ingest.files import Reading
from whobroke.measure.survey import NEEDS, Survey
from whobroke.model.clock import DAY, iso
from whobroke.model.errors import Skipped
from whobroke.model.settings import Settings
from whobroke.model.text import listing, plural
from whobroke.monitor.baseline import FULL_DAYS, MIN_RUNS
from whobroke.monitor.covariates import MAX_VALUES
from whobroke.report.recipes import recipe
from whobroke.report.terminal import fields, lines, safe
from whobroke.signals.declaration import signals
from whobroke.signals.score_names import better_low

_GUESSED_AGENTS: Final = {
    "graph node": "Graph nodes that call a model are taken as agents.",
    "enclosing span": "No span is marked as an agent, so the named spans around model calls are taken as agents.",
    "marked, named by span": "Agents take their names from their spans.",
    "text": "Agents' names are read from the text of the steps' inputs.",
    "delegating tool": "Model calls under a delegating tool are charged to the agent that its arguments name.",
}
_LACKS: Final = {
    "agents": "No agent names: only a tool or a model can be blamed.",
    "model calls": "No model calls: tokens, cost and a slow or failing model cannot be seen.",
    "tokens": "No token counts: cost, and growth in what agents read or write, cannot be seen.",
    "payloads": "No payloads: wrong content and broken hand-offs cannot be seen, so a victim may be suspected.",
    "scores": "No scores: a wrong answer is seen if it no longer fits its input, but not if it takes a judge to tell.",
    "labels": "No labels: a fault in one kind of request is diluted, and only their words tell the kinds apart.",
    "versions": "No versions or system prompts: a deploy shows only if it changes a model, parameter or tool.",
}


class Assumption(Struct):
    text: str
    setting: str
    """What overrides it."""


class Lack(Struct):
    kind: str
    text: str
    add: list[str]


class ContentSignal(Struct):
    signal: str
    active: bool
    needs: str


class WorkflowCheckup(Struct):
    name: str
    runs: int
    start: str
    end: str
    frameworks: list[str]
    dialects: list[str]
    agents: list[str]
    tools: list[str]
    models: list[str]
    labels: list[str]
    scores: dict[str, str]
    """For each, whether it is better "high" or "low"."""
    gaps: dict[str, int]
    assumed: list[Assumption]
    missing: list[Lack]
    content: list[ContentSignal] = []


class Checkup(Struct, kw_only=True):
    schema_version: int = 1
    runs: int
    files: int
    formats: list[str]
    workflows: list[WorkflowCheckup]
    remarks: list[str]
    skipped: Skipped


def examine(surveys: dict[str, Survey], reading: Reading, settings: Settings) -> Checkup:
    ranked = sorted(surveys.items(), key=lambda each: -each[1].runs)
    runs, remarks = sum(survey.runs for survey in surveys.values()), []
    if reading.setup_traces:
        remarks += left_out(reading, runs)
    if reading.stray_remarks:
        remarks.append(f"{plural(reading.stray_remarks, 'log record')} or scores belong to no span in these files.")
    if len(surveys) >= 10 and runs < 3 * len(surveys):
        remarks.append(
            'Nearly every run has its own workflow name. If they are one kind of job, set [runs] workflow = "NAME".'
        )
    workflows = [examine_workflow(name, survey, settings) for name, survey in ranked]
    return Checkup(
        runs=runs,
        files=reading.files,
        formats=sorted(reading.formats),
        workflows=workflows,
        remarks=remarks,
        skipped=reading.skipped,
    )


def left_out(reading: Reading, runs: int) -> list[str]:
    """What to say of the traces that are no runs. If none is a run, the app is probably not instrumented."""
    said = [
        f"Left out {plural(reading.setup_traces, 'trace')} with no agent, model call, tool call, answer or failure, "
        "such as a health check or the building of a graph."
    ]
    return said if runs else [*said, "To record agents and model calls, add this to the app:", *recipe("agents", ())]


def examine_workflow(name: str, survey: Survey, settings: Settings) -> WorkflowCheckup:
    def named(kind: str) -> list[str]:
        return sorted(each for what, each in survey.recognised if what == kind)

    scores = {score: "low" if better_low(score, settings) else "high" for score in sorted(survey.scores)}
    return WorkflowCheckup(
        name,
        survey.runs,
        iso(survey.start),
        iso(survey.end),
        named("framework"),
        named("dialect"),
        list(survey.components["agent"]),
        list(survey.components["tool"]),
        list(survey.components["model"]),
        [label for label, values in survey.labels.items() if len(values) <= MAX_VALUES],
        scores,
        dict(survey.gaps),
        list(_assumed(survey, named("agents"), scores, settings)),
        list(_missing(survey, [*named("framework"), *named("dialect")])),
        list(_content_signals(survey, settings)) if survey.has_read_text else [],
    )


def _content_signals(survey: Survey, settings: Settings) -> Iterator[ContentSignal]:
    """One is active if a tenth of the runs record what it needs."""
    for name, signal in signals().items():
        if signal.needs and settings.privacy and not settings.privacy.content:
            yield ContentSignal(name, False, "text, which `content = false` under [privacy] does not keep")
        elif signal.needs:
            yield ContentSignal(name, survey.having[signal.needs] >= survey.runs / 10, NEEDS[signal.needs])


def _assumed(survey: Survey, ways: list[str], scores: dict[str, str], settings: Settings) -> Iterator[Assumption]:
    if not (settings.runs.workflow or settings.runs.workflow_attribute):
        yield Assumption("The workflow is named by its service and entry point, with ids taken out.", "[runs] workflow")
    for way in ways:
        if way in _GUESSED_AGENTS:
            yield Assumption(_GUESSED_AGENTS[way], "[agents] spans, ignore, rename")
    if ("dialect", "Langfuse") in survey.recognised:
        text = "Langfuse's SDK leaves out why a reply ended, so a reply counts as cut off if it used all its tokens."
        yield Assumption(text, "record gen_ai.response.finish_reasons on the model's span")
    if survey.having["shared state"]:
        yield Assumption(
            "Agents share state, so each field's sender is the agent that last wrote it.", "[agents] field_senders"
        )
    if survey.having["later turns"] and not settings.runs.conversation_attribute:
        yield Assumption(
            "Runs that share a session or thread id are turns of one conversation.", "[runs] conversation_attribute"
        )
    if survey.having["prompts"]:
        yield Assumption("Words of a system prompt that differ between runs are not an edit.", "[changes] prompt_masks")
    for direction in ("low", "high"):
        if names := [name for name, better in scores.items() if better == direction and name not in settings.scores]:
            yield Assumption(f"Better {direction}: {listing(names)}.", "[scores.NAME] better")
    if many := [label for label, values in survey.labels.items() if len(values) > MAX_VALUES]:
        yield Assumption(f"Too many values to be a label, unless a few dominate: {listing(many)}.", "[runs] labels")


def _missing(survey: Survey, recognised: list[str]) -> Iterator[Lack]:
    having = survey.having.copy()
    having["versions"] += having["prompts"]
    having["tokens"] = having["tokens"] if having["model calls"] else survey.runs
    for kind, text in _LACKS.items():
        if not having[kind]:
            yield Lack(kind.replace(" ", "_"), text, recipe(kind, recognised))
        elif kind in ("agents", "tokens", "payloads") and having[kind] < survey.runs / 2:
            yield Lack(kind, f"Only {having[kind]:,} of {survey.runs:,} runs have {kind}.", recipe(kind, recognised))
    if having["scores"] and not having["agent scores"] and len(survey.components["agent"]) > 1:
        text = "Only whole runs are scored: a quiet loss of quality will be seen, but often not pinned on one agent."
        yield Lack("agent_scores", text, recipe("scores", recognised))
    if survey.unpriced:
        models = sorted(survey.unpriced)
        add = [
            "# In whobroke.toml, in US dollars per million tokens:",
            f"[prices.{json.dumps(models[0])}]",
            "input = 0.40",
            "output = 1.60",
        ]
        yield Lack("prices", f"No price for {listing(models)}: cost is unknown.", add)
    if any("dropped attributes" in gap for gap in survey.gaps):
        yield Lack(
            "attributes", "The SDK dropped attributes, perhaps token counts.", recipe("dropped attributes", recognised)
        )
    days = (survey.end - survey.start) / DAY
    if survey.runs < 2 * MIN_RUNS or days < FULL_DAYS:
        text = (
            f"Too little history: {plural(survey.runs, 'run')} over {days:.1f} days. A first verdict needs "
            f"{MIN_RUNS} runs over 2 days and then some to judge; the baseline is complete at {FULL_DAYS} days."
        )
        yield Lack(
            "history",
            text,
            ["# Export a longer period, or compare two batches:", "whobroke check AFTER --before BEFORE"],
        )


def _inactive(content: list[ContentSignal]) -> Iterator[str]:
    """If none is active, the first thing that they lack says it all."""
    if content and not any(each.active for each in content):
        yield f"Any content signal: they need {content[0].needs}."
        return
    for needs in dict.fromkeys(each.needs for each in content if not each.active):
        names = [each.signal for each in content if each.needs == needs]
        yield f"{listing(names)}, which {'need' if names[1:] else 'needs'} {needs}."


def render(checkup: Checkup) -> Iterator[RenderableType]:
    yield safe(f"Read {plural(checkup.runs, 'run')} from {plural(checkup.files, 'file')} ({listing(checkup.formats)}).")
    yield from map(safe, checkup.remarks)
    for workflow in checkup.workflows[:8]:
        yield ""
        yield safe(f"Workflow {workflow.name}", "bold") + safe(
            f": {plural(workflow.runs, 'run')}, {workflow.start[:10]} to {workflow.end[:10]}"
        )
        named = ("Agents", "Tools", "Models", "Labels", "Scores")
        yield fields(
            [
                (
                    "Recognised",
                    listing([*workflow.frameworks, *(f"{name} attributes" for name in workflow.dialects)])
                    or "no GenAI attributes",
                ),
                *((title, listing(list(getattr(workflow, title.lower())), 15)) for title in named),
                ("Reads text for", listing([each.signal for each in workflow.content if each.active], 15)),
                ("Cannot read", lines(map(safe, _inactive(workflow.content)))),
                ("Gaps", lines(safe(f"{gap} ({plural(count, 'run')})") for gap, count in workflow.gaps.items())),
                (
                    "Assumed",
                    lines(safe(each.text) + safe(f" To override: {each.setting}", "dim") for each in workflow.assumed),
                ),
            ]
        )
        for lack in workflow.missing:
            yield Padding(safe(lack.text, "yellow"), (1, 0, 0, 2), expand=False)
            yield from (safe(f"      {line}") for line in lack.add)
    if len(checkup.workflows) > 8:
        yield safe(f"{plural(len(checkup.workflows) - 8, 'smaller workflow')} not shown; --json lists them.")
