"""Puts an architecture review into sections, which the terminal, Markdown and HTML all show."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from whobroke.model.text import listing, plural, printable
from whobroke.model.verdict import Estimate
from whobroke.report.blocks import Block, Facts, Grid, Headline, markdown
from whobroke.report.words import amount, figure, level
from whobroke.review.result import DesignComparison, Footing, ProposedStep, Review, WorkflowReview
from whobroke.review.reviewing import FIGURES

MOST_WORKFLOWS = 8
_MOST_ROWS = 30


class Section(NamedTuple):
    name: str
    title: str
    blocks: list[Block]
    footing: Footing


def headline(review: WorkflowReview) -> Headline:
    style = {"overbuilt": "bold yellow", "lean": "bold green"}.get(review.verdict, "bold")
    read = f", of which {review.runs_read:,} were read in full" * (review.runs_read < review.runs)
    return Headline(
        review.verdict.upper(), f"{review.name} ({plural(review.runs, 'run')}{read}). {review.summary}", style
    )


def _design_title(review: WorkflowReview) -> str:
    if not review.design.steps:
        return "The design as it is"
    return "The same agents, with less waste" if review.verdict == "lean" else "A simpler design"


def sections(review: WorkflowReview) -> Iterator[Section]:
    """The conclusion comes first."""
    for name, title, blocks in (
        ("design", _design_title(review), _design(review)),
        ("what_is_there", "What is there", _what_is_there(review)),
        ("waste", "Waste", _waste(review)),
        ("fragility", "Fragility", _fragility(review)),
        ("failure_handling", "Failure handling", _handling(review)),
    ):
        yield Section(name, title, blocks, review.footing[name])


def _said(title: str, *lines: str) -> Facts:
    return Facts([(title, lines)])


def _step(step: ProposedStep) -> tuple[str, list[str]]:
    first, heir = (*step.agents, "", "")[:2]
    what = {"drop": first, "merge": f"{first} into {heir}", "parallel": listing(step.agents), "cache": "whole answers"}
    return {"parallel": "In parallel"}.get(step.action, step.action.capitalize()), [f"{what[step.action]}: {step.why}"]


def _design(review: WorkflowReview) -> list[Block]:
    design = review.design
    rows = [
        (
            what,
            figure(now, unit) if now else "unknown",
            *[_projected(getattr(design.projected, name, None), now, unit)] * bool(design.steps),
        )
        for name, (what, unit) in FIGURES.items()
        for now in [getattr(review.now, name)]
    ]
    roles = [(each.agent, listing(each.takes_in, 10), each.owns) for each in design.roles[:_MOST_ROWS]]
    return [
        Facts([*map(_step, design.steps)]) if design.steps else _said("Changes", "None is proposed."),
        Grid(["Agent that stays", "Takes in", "Owns"], roles * any(each.takes_in for each in design.roles)),
        Grid(["=For a run", "Now (likely range)", *["Projected, not measured"] * bool(design.steps)], rows),
    ]


def _projected(then: Estimate | None, now: Estimate | None, unit: str) -> str:
    if not (then and now):
        return "unknown"
    moved = (
        f"{100 * (then.value - now.value):+.0f} points"
        if unit == "share"
        else f"{then.value / (now.value or 1) - 1:+.0%}"
    )
    return f"{level(then, unit)} ({'the same' if abs(then.value - now.value) < 1e-9 else moved})"


def _what_is_there(review: WorkflowReview) -> list[Block]:
    handoffs = amount(round(review.now.handoffs.value, 1), "count") if review.now.handoffs else "unknown"
    decisions = (
        "too few runs to count"
        if review.decisions_per_run is None
        else amount(round(review.decisions_per_run, 1), "count")
    )
    rows = [
        (
            each.agent,
            level(each.in_runs, "share"),
            *(amount(seconds, "seconds") for seconds in (each.seconds, each.on_critical_path)),
            amount(each.tokens, "tokens"),
            amount(each.cost_usd, "usd"),
            each.decides or "",
        )
        for each in review.agents[:_MOST_ROWS]
    ]
    return [
        Facts(
            [
                ("Hand-offs", [f"{handoffs} a run; real decisions: {decisions}."]),
                ("Slowest path", [" → ".join(review.critical_path[:_MOST_ROWS])] * bool(review.critical_path)),
                (
                    "Waiting",
                    [f"{amount(review.waiting_seconds, 'seconds')} a run between its agents."] * bool(review.edges),
                ),
                (
                    "Not shown",
                    [plural(len(review.agents) - _MOST_ROWS, "more agent")] * (len(review.agents) > _MOST_ROWS),
                ),
            ]
        ),
        Grid(
            [
                f"Agent, over {plural(review.runs_read, 'run')}",
                ">Share of runs",
                ">Time",
                ">Of that, waited for",
                ">Tokens",
                ">Cost",
                "What it decides",
            ],
            rows,
        ),
    ]


def _waste(review: WorkflowReview) -> list[Block]:
    rows = [
        (
            each.kind.replace("_", " ").capitalize(),
            [
                f"{each.text} {each.advice}",
                *[f"As in {', '.join(run[:12] for run in each.examples)}."] * bool(each.examples),
            ],
        )
        for each in review.waste
    ]
    return [Facts(rows) if rows else _said("Seen", "None." if review.verdict != "unknown" else "Not enough evidence.")]


def _fragility(review: WorkflowReview) -> list[Block]:
    failed = f"{review.failed_runs:,} of {plural(review.runs_read, 'run')}"
    failed += f"; in {review.unplaced_failures:,} of them nothing shows where." if review.unplaced_failures else "."
    rows = [
        (
            " → ".join(filter(None, (each.agent, each.receiver))),
            f"{each.runs:,}",
            figure(each.failures) if each.failures and each.failures.value else "none shown",
            amount(each.seconds, "seconds"),
            amount(each.cost_usd, "usd"),
        )
        for each in review.fragility[:_MOST_ROWS]
    ]
    return [
        Facts(
            [
                ("Failed", [failed]),
                (
                    "Hand-offs",
                    ["Their time is the wait, and their cost the receiver's first prompt."] * bool(review.edges),
                ),
            ]
        ),
        Grid(["Agent or hand-off", ">Runs", "Share of the failures", ">Time", ">Cost"], rows),
    ]


def _handling(review: WorkflowReview) -> list[Block]:
    rows = [
        (
            f"{each.failure.replace('_', ' ')}: {each.where}",
            figure(each.runs),
            "; ".join(f"{what} ({count:,})" for what, count in each.then.items()),
            each.missing or "nothing",
        )
        for each in review.handling
    ]
    return [Grid(["Failure", "Runs", "What happened then", "Missing"], rows) if rows else _said("Seen", "No failure.")]


def comparison_blocks(found: DesignComparison) -> list[Block]:
    def moved(change: Estimate | None, unit: str) -> str:
        if change is None:
            return ""

        def signed(value: float) -> str:
            return f"{100 * value:+.0f}" if unit == "share" else "+-"[value < 0] + amount(abs(value), unit)

        likely = f" ({signed(change.interval[0])} to {signed(change.interval[1])})" if change.interval else ""
        return signed(change.value) + " points" * (unit == "share") + likely

    projects = any(each.projected for each in found.differences)
    rows = [
        (
            each.what,
            level(each.before, each.unit),
            *[level(each.projected, each.unit)] * projects,
            level(each.after, each.unit),
            moved(each.difference, each.unit),
            each.verdict,
        )
        for each in found.differences
    ]
    counts = [side.n for side in (found.differences[0].before, found.differences[0].after) if side]
    return [
        Headline(
            "MEASURED",
            f"{found.after} ({plural(counts[1], 'run')}) against {found.before} before ({plural(counts[0], 'run')})",
        ),
        Facts(
            [
                ("Agents gone", [listing(found.agents_gone, 12)] * bool(found.agents_gone)),
                ("Agents new", [listing(found.agents_new, 12)] * bool(found.agents_new)),
            ]
        ),
        Grid(
            [
                "=For a run",
                ">Before",
                *[">Its projection"] * projects,
                ">After",
                "Difference (likely range)",
                "=Verdict",
            ],
            rows,
        ),
        _said(
            "Assumes",
            "Both got the same kind of requests. Whether the answers are as good takes `whobroke eval compare`.",
        ),
    ]


def footing_facts(footing: Footing) -> Facts:
    return Facts([("Assumes", footing.assumes), ("To be surer, add", footing.would_raise)])


def parts(review: Review) -> Iterator[list[Block] | str]:
    """Blocks, and between them TOML to be shown as it is."""
    yield [block for each in review.comparisons for block in comparison_blocks(each)]
    for workflow in review.workflows[:MOST_WORKFLOWS]:
        blocks: list[Block] = [headline(workflow)]
        for section in sections(workflow):
            blocks += [
                Headline(section.title, f"confidence {section.footing.confidence}"),
                *section.blocks,
                footing_facts(section.footing),
            ]
        yield blocks + [Headline("Alert rules", "to paste into whobroke.toml")] * bool(workflow.rules)
        yield workflow.rules
    if more := review.workflows[MOST_WORKFLOWS:]:
        yield [Headline("NOT SHOWN", f"{plural(len(more), 'smaller workflow')}. Use --where workflow=NAME, or --json.")]


def as_markdown(review: Review) -> str:
    def fenced(text: str) -> str:
        fence = "`" * max([3, *(len(each) + 1 for each in re.findall("`+", text))])
        return "\n".join([f"{fence}toml", *map(printable, text.splitlines()), fence, "", ""])

    return "".join(fenced(part) if isinstance(part, str) else markdown(part) for part in parts(review) if part)
