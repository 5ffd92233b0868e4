"""Puts one run's explanation, and an incident's differences, into words."""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from whobroke.assist.asking import Consultation
from whobroke.debug.differences import Differences
from whobroke.debug.one_run.beside import paired
from whobroke.debug.one_run.explanation import Explanation
from whobroke.debug.one_run.habits import MIN_HEALTHY
from whobroke.debug.one_run.ranking import RunCause, StepCause
from whobroke.model.path import Path, Step
from whobroke.model.settings import Price
from whobroke.model.text import plural, shorten
from whobroke.model.verdict import HypothesisSeen
from whobroke.report import words
from whobroke.report.blocks import Block, Facts, Grid, Headline
from whobroke.report.run_steps import finding_words, steps_of

_MOST_STEPS: Final = 40


def run_blocks(found: Explanation, path: Path, other: Path | None, prices: dict[str, Price]) -> list[Block]:
    run, top = path.run, next(iter(found.causes), None)
    if top is None:
        headline = Headline("UNKNOWN", "The recording shows no step that anyone is answerable for.")
    else:
        word = "A GUESS" if top.is_guess else "LIKELY" if top.confidence >= 0.7 else "POSSIBLY"
        text = f"The {top.kind} {top.component}, at {_where(top)} (confidence {top.confidence:.2f})."
        headline = Headline(word, text, "bold" if top.is_guess else "bold red")
    caveat = ["No error, finding or bad score shows that it went wrong; that is taken on your word."]
    summary = [
        ("Transcript" if path.is_transcript else "Run", [f"{found.run}, {plural(found.steps, 'step')}"]),
        ("Status", [": ".join(filter(None, (run.status, run.error)))] * (run.status != "ok")),
        ("Path", [shorten(" → ".join(found.agents[:60]), 300)] * bool(found.agents)),
        ("Because", top.reasons if top else []),
        ("Unlike healthy runs", _departure(found, path)),
        (
            "Also read",
            [f"{plural(len(found.earlier_turns), 'earlier turn')} of its conversation"] * bool(found.earlier_turns),
        ),
        ("Note", caveat * (not found.shows_failure)),
        ("Accepted", [each.words for each in found.hypotheses if each.state == "accepted"]),
    ]
    return [
        headline,
        Facts([*summary, *_findings(found)]),
        Grid(["Suspect", ">Confidence", "=At", ">There", "Why"], list(_suspects(found.causes))),
        _beside(found, path, other, prices) if other else _steps(found, path, prices),
    ]


def _findings(found: Explanation) -> Iterator[tuple[str, list[str]]]:
    told = found.causes[0].reasons if found.causes else []
    for each in found.findings[:10]:
        short = replace(each, text="as above.") if f"{each.kind}: {each.text}" in told else each
        yield "Finding", [finding_words(short), *[f"Control: {each.control}"] * bool(each.control)]
    if len(found.findings) > 10:
        yield "", [f"and {len(found.findings) - 10} more, in --json"]


def _suspects(causes: Sequence[RunCause]) -> Iterator[tuple[str, ...]]:
    for cause in causes[:4]:
        for step in cause.steps:
            why = "As above." if step is causes[0].steps[0] else step.reasons[0]
            if step is cause.steps[0]:
                yield cause.component, f"{cause.confidence:.2f}", _where(step), f"{step.confidence:.2f}", why
            elif step.confidence >= 0.05:
                yield "", "", _where(step), f"{step.confidence:.2f}", why


def _where(cause: RunCause | StepCause) -> str:
    return f"step {cause.step}" + (f" of the earlier turn {cause.run[:12]}" if cause.run else "")


def _departure(found: Explanation, path: Path) -> list[str]:
    if each := found.departure:
        level, likely = words.estimate(each.healthy, "share")
        usual = f"That is so in {level} {'older ' * each.recent}healthy runs ({likely})."
        return [f"First at step {each.step}: {each.text}.", usual + " It has become common since." * each.recent]
    if found.healthy_runs >= MIN_HEALTHY:
        return [
            f"Nowhere: its route, calls and payloads' shapes are like those of {found.healthy_runs:,} healthy runs."
        ]
    return (
        []
        if path.is_transcript
        else [f"Unknown: that takes {MIN_HEALTHY} of them, and there are {found.healthy_runs}."]
    )


def _kept(count: int, marked: Sequence[int]) -> Iterator[int | None]:
    """The indexes to show, with None for each gap."""
    near = (index + offset for offset in (0, -1, 1) for index in marked[:12])
    chosen = dict.fromkeys(
        index for index in (0, count - 1, *near, *range(min(count, _MOST_STEPS))) if 0 <= index < count
    )
    last = -1
    for index in sorted(list(chosen)[:_MOST_STEPS]):
        yield from [None] * (index > last + 1)
        yield (last := index)


def _steps(found: Explanation, path: Path, prices: dict[str, Price]) -> Grid:
    blamed = [cause.step for cause in found.causes[:1] if not cause.run]
    numbers = [*blamed, *(number for each in found.findings for number in each.steps)]
    numbers += [step.step for cause in found.causes[:4] for step in cause.steps if not step.run]
    places = {step.number: index for index, step in reversed(list(enumerate(path.steps)))}
    rows: list[Sequence[object]] = []
    for index in _kept(len(path.steps), [places[number] for number in numbers if number in places]):
        for line in () if index is None else steps_of(path, prices, [path.steps[index]]):
            mark = "► " * (line.number in blamed)
            rows.append((f"{mark}{line.number}", line.agent, line.action, shorten(" ".join(line.detail.split()), 150)))
        rows += [("…", "", "", "")] * (index is None)
    return Grid([">#", "Agent", "Step", "Detail"], rows)


def _beside(found: Explanation, path: Path, other: Path, prices: dict[str, Price]) -> Grid:
    def cells(own: Path, step: Step | None) -> tuple[object, str]:
        for line in steps_of(own, prices, [step] if step else []):
            return line.number, shorten(f"{line.agent} {line.action}: {' '.join(line.detail.split())}", 130)
        return "", ""

    pairs, differences = list(paired(path.steps, other.steps)), [each.difference for each in found.beside or ()]
    rows = [
        ("…", "", "", "", "")
        if index is None
        else (*cells(path, pairs[index][0]), *cells(other, pairs[index][1]), differences[index] or "")
        for index in _kept(len(pairs), [index for index, each in enumerate(differences) if each])
    ]
    return Grid([">#", "This run", ">#", shorten(other.run.id, 32), "Difference"], rows)


def difference_blocks(found: Differences) -> list[Block]:
    compared = f"Incident {found.incident}: {found.degraded_runs} runs since, against {found.baseline_runs} before."
    rows = [(e.where, e.what, words.figure(e.before, e.unit), words.figure(e.after, e.unit)) for e in found.differences]
    return [
        Headline("DIFFERENCES" if rows else "NO CLEAR DIFFERENCE", compared),
        Grid(["Where", "What", "Before (likely range)", "Since (likely range)"], rows),
        Facts(
            [
                ("Changes nearby", [words.change(each) for each in found.changes]),
                (
                    "Errors since",
                    [f"{each.component}, {plural(each.count, 'time')}: {each.message}" for each in found.errors],
                ),
                ("Runs since", [", ".join(each[:12] for each in found.degraded_examples)]),
                (
                    "Runs before",
                    [", ".join(each[:12] for each in found.baseline_examples)] * bool(found.baseline_examples),
                ),
                ("Accepted", [each.words for each in found.hypotheses if each.state == "accepted"]),
            ]
        ),
    ]


def suggestion_blocks(told: Consultation, hypotheses: Sequence[HypothesisSeen], options: str) -> list[Block]:
    cost = "" if told.usd is None else f" It cost {words.amount(told.usd, 'usd')}."
    if told.problem:
        return [Headline("NO SUGGESTION", f"{told.model}: {told.problem}. The report above stands.{cost}")]
    ours = {each.id: each for each in hypotheses}
    rows = [
        (
            each.id,
            [f"{each.component}{'' if each.step is None else f', step {each.step}'}: {each.text}", *_support(each)],
        )
        for each in map(ours.__getitem__, told.suggested)
    ]
    accept = ("To accept", [f'whobroke hypothesis accept ID --reason "…"{options}'])
    return [
        Headline("A MODEL'S SUGGESTION", f"By {told.model}. It counts for nothing until a person accepts it.{cost}"),
        Facts([*rows, accept]),
    ]


def _support(each: HypothesisSeen) -> list[str]:
    return [f"Test: {each.test}"] * bool(each.test) + [f"Runs: {', '.join(run[:12] for run in each.runs)}"] * bool(
        each.runs
    )
