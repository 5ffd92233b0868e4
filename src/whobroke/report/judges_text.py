"""Puts the user's own signals and the judges' work into words. The terminal and the pages show the same blocks."""

from collections.abc import Mapping

from whobroke.judging.budget import USUAL_USD
from whobroke.judging.state import Agreement, Comparison, JudgeState
from whobroke.model.clock import DAY, iso
from whobroke.model.own_signals import OwnSignal
from whobroke.model.text import plural
from whobroke.model.verdict import Estimate
from whobroke.report import words
from whobroke.report.blocks import Block, Facts, Grid, Headline
from whobroke.stats.intervals import percent, range_in_words

_OUTCOMES = {
    "open": "not decided yet",
    "worse": "worse",
    "no harm": "no harm seen",
    "too few runs": "too few runs to tell",
}


def signal_in_words(own: OwnSignal) -> str:
    own = own.in_full
    if own.file:
        return f"The functions in {own.file}."
    subjects = {
        "agent": "each agent's output",
        "tool": "each tool's result",
        "run": "the whole run",
        "request": "the request",
    }
    where = subjects[own.on or "agent"] + (f" (only {own.only})" if own.only else "")
    if own.pattern:
        return f"The pattern `{own.pattern}`, in {where}."
    return f"About {where}, the judge is asked: {own.question} The bad answer is {' or '.join(own.bad_answers)}."


def judge_blocks(title: str, state: JudgeState, now: int) -> list[Block]:
    budget, today = state.budget, state.budget.day == now // DAY
    used = f"{budget.calls * today:,} of {plural(budget.max_calls, 'call')}"
    used += (
        " at an unknown price"
        if budget.unpriced
        else f", and ${budget.usd * today:.2f} of ${budget.max_usd or USUAL_USD:g}"
    )
    trouble = state.broken or budget.trouble(now)
    return [
        Headline("STOPPED", title, "bold red")
        if trouble
        else Headline("WORKING" if budget.max_calls else "NOT STARTED", title),
        Facts(
            [
                ("Why", [trouble] if trouble else []),
                ("Used today", [f"{used}."] if budget.max_calls else []),
                ("Against people", [_agreement(name, state.agreement) for name in state.agreement]),
                (
                    "Changes",
                    [f"{words.moment(iso(each.time))}, `{each.question}`: {each.text}" for each in state.changes[-3:]],
                ),
            ]
        ),
        Grid(
            ["Question", "About", "Judged bad in the last week", "Corrected by people's labels"],
            [
                (r.question, f"{r.agent or 'whole run'} in {r.workflow}", _share(r.judged), _share(r.corrected))
                for r in state.rates
            ],
        ),
        Grid(
            ["Compared from", "Question", "About", "Why", "Bad before", "Bad since", "Result"],
            [_comparison(each) for each in sorted(state.comparisons, key=lambda each: -each.since)[:20]],
        ),
    ]


def _agreement(name: str, all_of_them: Mapping[str, Agreement]) -> str:
    each = all_of_them[name]
    text = f"On `{name}`, the judge agrees with {each.agreed:,} of {plural(each.labels, 'label')}."
    return (
        text
        if each.usable
        else f"{text} That does not yet show that it is better than chance, so nothing is corrected."
    )


def _comparison(each: Comparison) -> tuple[str, ...]:
    about = f"{each.agent or 'whole run'} in {each.workflow}"
    return (
        words.moment(iso(each.since)),
        each.question,
        about,
        each.why,
        _share(each.before),
        _share(each.after),
        _OUTCOMES[each.state],
    )


def _share(found: Estimate | None) -> str:
    return (
        f"{percent(found.value)} of {found.n:,} (likely {range_in_words(found.interval)})"
        if found and found.interval
        else ""
    )
