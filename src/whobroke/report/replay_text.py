"""Puts a replay's decision record into words."""

from collections.abc import Iterator

from whobroke.model.text import plural
from whobroke.replay.contrasts import Contrast, Sum
from whobroke.replay.record import ReplayRecord, points
from whobroke.report import words
from whobroke.report.blocks import Block, Facts, Grid, Headline
from whobroke.stats.intervals import rate_in_words

_SUMS = {
    "add": "they add up",
    "overlap": "they overlap",
    "reinforce": "some cases need both",
    "unclear": "too few cases to tell",
}


def replay_blocks(record: ReplayRecord) -> list[Block]:
    found, drawn = record.findings, record.drawn
    rate, kind = ("Recovery rate", "failing runs") if drawn.from_failures else ("Pass rate", "runs")
    healthy = [f"“{arm.name}” passes {rate_in_words(arm.healthy.recovery)}." for arm in found.arms if arm.healthy]
    cases = f"{sum(not each.healthy for each in record.cases):,} of the {drawn.eligible:,} {kind} of {drawn.workflow}"
    cases += f", with {plural(record.trials, 'trial')} of each version."
    caveat = "They were chosen because they failed, so the rates say how many recover, and are no measure of quality."
    rows = [("whole run", arm.name, arm.whole) for arm in found.arms]
    rows += [(name, arm.name, arm.receivers[name]) for name in found.arms[0].receivers for arm in found.arms]
    shown = next((arm for arm in found.arms if arm.name == found.answer), None) or max(
        found.arms, key=lambda a: len(a.new_items)
    )
    items = [
        (
            i.receiver,
            f"{i.path or '(text)'} {'#' + i.digest if i.digest else '(any)'}",
            *(rate_in_words(r, "case") for r in (i.flipped, i.others)),
        )
        for receiver in dict.fromkeys(item.receiver for item in shown.new_items)
        for i in [item for item in shown.new_items if item.receiver == receiver][:4]
    ]
    return [
        Headline("ANSWER", f"{found.answer} ({record.name})", "bold green")
        if found.answer
        else Headline("NO ANSWER", f"not enough evidence for one change ({record.name})"),
        Facts(
            [
                ("Decision", [found.decision]),
                ("Cases", [cases, *[caveat] * drawn.from_failures]),
                ("Symptom", [f"In each of them, {drawn.symptom}."] if drawn.symptom else []),
                ("Healthy runs", healthy),
                ("The two gains", [_sum(name, each) for name, each in found.gains.items()]),
                ("Stopped", [found.stopped] if found.stopped else []),
                ("Warnings", found.warnings),
            ]
        ),
        Grid(["Where", "Version", rate, "Gain over the first"], [(*names, *_recovered(each)) for *names, each in rows]),
        Grid(
            ["Where", "Version", "Tokens (change from the first)", "Cost (change from the first)"],
            [(*names, *_spent(each)) for *names, each in rows],
        ),
        Grid(
            ["Receiver", f"Handed in “{shown.name}” only", "In cases that now pass", "In those that still fail"], items
        ),
    ]


def _sum(receiver: str, found: Sum) -> str:
    return f"{receiver or 'whole run'}: {_SUMS[found.verdict]}; {points(found.excess)} against their sum"


def _recovered(each: Contrast) -> tuple[str, str]:
    return rate_in_words(each.recovery), points(each.gain) if each.gain else ""


def _spent(each: Contrast) -> Iterator[str]:
    for mean, more, unit in ((each.tokens, each.more_tokens, "tokens"), (each.cost_usd, each.more_cost_usd, "usd")):
        level = words.level(mean, unit)
        if mean and more and more.interval and (base := mean.value - more.value) > 0:
            level += f" ({more.interval[0] / base:+.1%} to {more.interval[1] / base:+.1%})"
        yield level
