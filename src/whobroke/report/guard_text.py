"""Says what a set of limits would have done."""

from whobroke.improve.trying_limits import LimitsTried
from whobroke.model.text import plural
from whobroke.report.blocks import Block, Facts, Grid, Headline
from whobroke.report.words import amount, figure

_USUAL = {
    "hops": ("max_hops", "count"),
    "usd": ("budget_usd", "usd"),
    "tokens": ("budget_tokens", "tokens"),
    "seconds": ("budget_seconds", "seconds"),
}


def trial_blocks(trial: LimitsTried, *, has_limits: bool) -> list[Block]:
    stopped = sum(each.count for each in trial.effects if each.ends_run)
    if not has_limits:
        headline = Headline("NO LIMITS", "Give some as options, or under [guard] in the settings.")
    elif stopped:
        headline = Headline("WOULD STOP", f"{stopped:,} of {plural(trial.runs, 'run')}", "bold yellow")
    else:
        word = "WOULD REFUSE" if trial.effects else "NO EFFECT"
        headline = Headline(word, f"None of {plural(trial.runs, 'run')} would be stopped.")
    money = (
        "an unknown cost"
        if trial.saved_usd is None
        else f"{amount(trial.saved_usd, 'usd')} of {amount(trial.spent_usd, 'usd')}"
    )
    tokens = "" if trial.saved_tokens is None else f", {trial.saved_tokens:,} tokens"
    unknown = [f"The cost of {plural(trial.unpriced_calls, 'model call')}: see [prices]."] * bool(trial.unpriced_calls)
    unknown += [f"The arguments of {plural(trial.unchecked_calls, 'tool call')}, which pass unchecked."] * bool(
        trial.unchecked_calls
    )
    return [
        headline,
        Facts(
            [
                ("Saved", [f"{money}{tokens} and {amount(trial.saved_seconds, 'seconds')}."] * bool(stopped)),
                ("Unknown", unknown),
            ]
        ),
        Grid(
            ["Reason", "=Effect", ">Runs", "Share (likely range)", ">Looked healthy"],
            [
                (
                    e.reason,
                    "stops the run" if e.ends_run else "refuses a step",
                    f"{e.count:,}",
                    figure(e.runs),
                    f"{e.looked_healthy:,}",
                )
                for e in trial.effects
            ],
        ),
        Facts([(e.reason, [f"{x.run[:12]}, step {x.step}: {x.message}" for x in e.examples]) for e in trial.effects]),
        Grid(
            ["To choose a limit", ">Healthy runs", ">Median", ">99 in 100 within", ">Most"],
            [
                (
                    _USUAL[each.what][0],
                    f"{each.runs:,}",
                    *(
                        "too few" if v is None else amount(v, _USUAL[each.what][1])
                        for v in (each.median, each.p99, each.most)
                    ),
                )
                for each in trial.usual
            ],
        ),
    ]
