"""Puts fixes, their refusals and the verdict on an agent's failures into words."""

from collections.abc import Iterator, Sequence
from typing import Final

from whobroke.debug.agent_fault import AgentFault
from whobroke.debug.boundary import CLEAR, FailureRate
from whobroke.improve.gate import Refusal
from whobroke.improve.pricing import MonthlyCost
from whobroke.model.change import FixRecord
from whobroke.model.clock import from_datetime, iso
from whobroke.model.verdict import FixReport
from whobroke.report import words
from whobroke.report.blocks import Block, Facts, Grid, Headline
from whobroke.report.words import figure

_STYLES: Final = {"validated": "bold green", "failed": "bold red"}


def fix_blocks(fix: FixReport) -> Iterator[Block]:
    yield Headline(fix.outcome.upper(), fix.title, _STYLES.get(fix.outcome, "bold"))
    decided = f"; verdict at {words.moment(fix.decided_at)}" if fix.decided_at else ""
    failed = fix.recorded and fix.state == "failed"
    yield Facts(
        [
            ("Made", [f"{words.moment(fix.at)}, for incident {fix.incident}{decided}"]),
            ("Why", [fix.reason]),
            ("Override", fix.caveats),
            ("Changed meanwhile", [words.change(change) for change in fix.confounders[:6]]),
            ("Other incidents", fix.rechecked),
            ("Undoes", [f"What the fix {each} had mended is back." for each in fix.undoes]),
            ("Next step", [f"Roll it back: `whobroke fix rollback {fix.id}`. The incident is open again."] * failed),
        ]
    )
    rows = [
        (
            e.where,
            e.what,
            *(words.level(x, e.unit) for x in (e.normal, e.before)),
            figure(e.after, e.unit),
            e.outcome,
        )
        for e in fix.evidence[:12]
        if fix.runs
    ]
    yield Grid(["Where", "What", ">Normal", ">Before the fix", "Since (likely range)", "=State"], rows)


def monthly_cost_lines(costs: Sequence[MonthlyCost]) -> list[str]:
    def line(each: MonthlyCost) -> str:
        if each.usd_per_month is None:
            return f"{each.model}: unknown. It needs token counts, and a price under [prices] in the settings."
        now = costs[0].usd_per_month if costs[0].current and not each.current else None
        times = f", {each.usd_per_month / now:.1f} times as much" if now else " as now" * each.current
        return f"{each.model}: about {words.amount(each.usd_per_month, 'usd')}{times}"

    return list(map(line, costs))


def ruling_blocks(
    fix: FixRecord, started: bool, refusals: Sequence[Refusal], costs: Sequence[MonthlyCost], kept: str = ""
) -> list[Block]:
    """`kept` says where the fix was recorded, if it was."""
    what = f"{fix.kind} fix {fix.id + ' ' if kept else ''}to {fix.component}, for incident {fix.incident}"
    watching = f"The runs after {words.moment(iso(from_datetime(fix.at)))}. `whobroke fix status` gives the verdict."
    return [
        Headline("STARTED" if kept else "ALLOWED", f"The {what}.", "bold green")
        if started
        else Headline("REFUSED", f"A {what}.", "bold red"),
        Facts(
            [
                ("Overridden" if started else "Because", [each.text for each in refusals]),
                ("A month costs", [*monthly_cost_lines(costs), *["--model NAME prices another."] * (len(costs) == 1)]),
                ("Judged on", [f"{watching} {kept}"] * bool(kept)),
                ("May get worse", [", ".join(fix.expect)] * bool(started and fix.expect)),
                ("To go ahead", ['Add --override "REASON". The reason is kept.'] * (not started)),
            ]
        ),
    ]


def fault_blocks(fault: AgentFault) -> list[Block]:
    def rows(groups: Sequence[FailureRate], name: str = "{}") -> list[tuple[str, str, str]]:
        return [(name.format(each.name), figure(each.before), figure(each.since)) for each in groups]

    headline = {
        "input": f"{fault.agent} suffers from what {fault.sender} hands on",
        "own": f"the fault is in {fault.agent} itself",
        "unknown": f"not enough evidence on {fault.agent}",
    }[fault.verdict]
    sure = f", confidence {fault.confidence:.2f}" if fault.confidence else ""
    follow = [
        f"A missing `{f.path}`: {figure(f.fails_without)} fail without it, and {figure(f.fails_with)} with it."
        for f in fault.fields
        if f.path and f.matters > CLEAR
    ][:3] or ["No missing field." if any(f.path for f in fault.fields) else "No fields are recorded at this boundary."]
    follow.append(
        f"Difficulty: {fault.difficulty[0].name}." if fault.difficulty else "No label, and not the input's length."
    )
    groups = rows([fault.failures]) + rows([*filter(None, [fault.on_whole_input]), *fault.difficulty], "… {}")
    fields = [
        (f"{f.sender}: {f.what}", figure(f.before), figure(f.since), figure(f.succeeding), figure(f.failing))
        for f in fault.fields[:8]
    ]
    return [
        Headline(fault.verdict.upper(), f"{headline}{sure} ({fault.workflow})"),
        Facts(
            [
                ("Why", [fault.reason]),
                ("Judged by", [fault.symptom]),
                ("Since", [words.moment(fault.since)] if fault.since else []),
                ("Failures follow", follow),
                ("Senders' changes", [*map(words.change, fault.sender_changes)] or ["none seen in the traces"]),
                ("Its own changes", [*map(words.change, fault.own_changes)] or ["none seen in the traces"]),
            ]
        ),
        Grid(["Runs that fail", "Before", "Since"], groups + rows(fault.other_receivers, "{}, from the same sender")),
        Grid(["What it is handed", "Before", "Since", "Since, where it succeeds", "Where it fails"], fields),
    ]
