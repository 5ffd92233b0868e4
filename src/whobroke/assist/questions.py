"""Asks a model for the step of a run to blame, or for the causes of an incident.

Whatever a reply cites must have been shown to it.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Final

from whobroke.assist.asking import DATA_ONLY, Assistant, Question, UnusableError, as_data, object_of, size
from whobroke.assist.excerpts import excerpt
from whobroke.debug.differences import Differences
from whobroke.debug.one_run.explanation import Explanation
from whobroke.model.change import Hypothesis
from whobroke.model.clock import parse_time, to_datetime
from whobroke.model.path import Path, path_of
from whobroke.model.run import Run
from whobroke.model.text import short_id
from whobroke.model.verdict import Estimate, IncidentReport

HYPOTHESES: Final = 3
_TEXT: Final = {"type": "string"}
_OF_A_RUN: Final = f"""A run of a multi-agent system went wrong. Find the earliest step whose mistake led to that.
You get its steps, of which some may be shortened or left out, and findings that a program made.
{DATA_ONLY} It has two keys: "reason", a sentence or two, and "step", the number of one of the steps given."""
_OF_AN_INCIDENT: Final = f"""A multi-agent system has become worse. You get measured differences between its degraded \
runs and its baseline runs, the changes made to it, and example runs. An agent that looks wrong is often the victim of \
one upstream. Give three different hypotheses for the root cause, the likeliest first.
{DATA_ONLY} Its one key is "hypotheses", a list of three objects with the keys "component" (one of `components`), \
"hypothesis" (a sentence or two), "test" (an experiment whose result would tell it from the other two) and "runs" \
(the ids of the example runs that support it, or none)."""


def about_run(assistant: Assistant, path: Path, found: Explanation, now: datetime) -> Question:
    room = assistant.room - size(_OF_A_RUN)
    said = [{"steps": each.steps, each.kind: assistant.clean(each.text, 300)} for each in found.findings]
    if found.departure:
        said.append(
            {"steps": (found.departure.step,), "unlike healthy runs": assistant.clean(found.departure.text, 300)}
        )
    data: dict[str, Any] = {"steps_in_all": found.steps, "findings": _within(said, room // 5), "steps": []}
    marked = [step.step for cause in found.causes for step in cause.steps if not step.run]
    marked = [*marked[:2], *(number for each in found.findings for number in each.steps), *marked]
    data["steps"] = excerpt(assistant, path, marked, room - size(as_data(data)))
    shown = {row["step"]: row["by"] for row in reversed(data["steps"])}

    def read(answer: dict[str, Any]) -> list[Hypothesis]:
        step = answer.get("step")
        step = int(step) if isinstance(step, str) and step.isdecimal() and len(step) < 9 else step
        if type(step) is not int or step not in shown:
            raise UnusableError(f"the reply cites the step {step!r:.40}, which it was not shown")
        text, name = assistant.words(answer, "reason"), assistant.model.name
        return [Hypothesis(short_id(found.run, step, text), name, now, shown[step], text, run=found.run, step=step)]

    return Question(_OF_A_RUN, as_data(data), object_of(reason=_TEXT, step={"type": "integer"}), read)


def about_incident(
    assistant: Assistant,
    incident: IncidentReport,
    found: Differences,
    components: Sequence[str],
    examples: Sequence[Run],
    now: datetime,
) -> Question:
    """It is not told whom the program blames, or it would only agree."""
    room, clean = assistant.room - size(_OF_AN_INCIDENT), assistant.clean
    names = {clean(name, 80): name for name in [*components, "traffic"]}
    differences = [
        {
            "where": clean(e.where, 120),
            "what": clean(e.what, 120),
            "baseline": _level(e.before),
            "degraded": _level(e.after),
        }
        for e in found.differences
    ]
    changes = [
        {"component": clean(c.component or "", 80), "hours_from_onset": c.hours_from_onset}
        | {"change": clean(" ".join([c.summary, *c.diff]), 400)}
        for c in found.changes
    ]
    data: dict[str, Any] = {
        "components": _within(list(names), room // 10),
        "runs_compared": {"degraded": found.degraded_runs, "baseline": found.baseline_runs},
        "differences": _within(differences, room // 3),
        "changes": _within(changes, room // 8),
        "errors": _within(
            [clean(f"{e.component}, {e.count} times: {e.message}", 200) for e in found.errors], room // 12
        ),
        "examples": [],
    }
    by_id = {run.id: run for run in examples}
    pairs = zip(found.degraded_examples, found.baseline_examples, strict=False)
    chosen = [by_id[name] for pair in pairs for name in pair if name in by_id][: max(2, room // 6000)]
    left = room - size(as_data(data))
    for run in chosen:
        example = {"id": run.id[:12], "is": "degraded" if run.id in found.degraded_examples else "baseline"}
        data["examples"].append(example | {"steps": excerpt(assistant, path_of(run), (), left // len(chosen) - 70)})

    def one(answer: Any) -> Hypothesis:
        component = answer.get("component") if isinstance(answer, dict) else None
        if not isinstance(component, str) or component not in names:
            raise UnusableError(f"the reply names the component {component!r:.60}, which does not exist")
        text, test = assistant.words(answer, "hypothesis"), assistant.words(answer, "test")
        return Hypothesis(
            short_id(incident.id, component, text),
            assistant.model.name,
            now,
            names[component],
            text,
            test,
            incident=incident.id,
            workflow=incident.workflow,
            culprit=incident.causes[0].component,
            since=to_datetime(parse_time(incident.onset)),
            runs=_cited(answer, chosen),
        )

    def read(answer: dict[str, Any]) -> list[Hypothesis]:
        given = answer.get("hypotheses")
        read = [one(each) for each in given[:HYPOTHESES]] if isinstance(given, list) else []
        if len({each.text for each in read}) < HYPOTHESES:
            raise UnusableError("the reply does not give three different hypotheses")
        return read

    each = object_of(component=_TEXT, hypothesis=_TEXT, test=_TEXT, runs={"type": "array", "items": _TEXT})
    return Question(_OF_AN_INCIDENT, as_data(data), object_of(hypotheses={"type": "array", "items": each}), read)


def _cited(answer: Mapping[str, Any], shown: Sequence[Run]) -> tuple[str, ...]:
    ids, cited = {run.id[:12]: run.id for run in shown}, answer.get("runs") or []
    for name in cited if isinstance(cited, list) else [[cited]]:
        if not isinstance(name, str) or name not in ids:
            raise UnusableError(f"the reply cites the run {name!r:.60}, which it was not shown")
    return tuple(dict.fromkeys(ids[name] for name in cited))


def _level(estimate: Estimate | None) -> str | None:
    return f"{estimate.value:.3g} in {estimate.n} runs" if estimate else None


def _within(rows: Sequence[Any], room: int) -> list[Any]:
    kept = []
    for row in rows:
        if (room := room - size(as_data(row)) - 1) < 0:
            break
        kept.append(row)
    return kept
