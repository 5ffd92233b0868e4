"""Says what each section of a review assumes, how sure it is, and which data would make it surer."""

from typing import Final, Literal

from whobroke.model.text import listing
from whobroke.review.anatomy import ENOUGH, Anatomy
from whobroke.review.result import Footing

_PLENTY: Final = 200


def sees_payloads(anatomy: Anatomy) -> bool:
    works = [work for job in anatomy.jobs for work in job.works]
    return sum(work.turn.output is not None for work in works) > len(works) / 2


def footing(anatomy: Anatomy) -> dict[str, Footing]:
    jobs = anatomy.jobs
    failed, rare = sum(not job.healthy for job in jobs), [name for name in anatomy.works if not anatomy.is_known(name)]
    tools = [call for job in jobs for call in job.run.calls if call.kind == "tool" and not call.error]
    lacks = {
        "runs": f"{_PLENTY} runs; there are {len(jobs):,}." * (len(jobs) < _PLENTY),
        "rare": f"{ENOUGH} runs each of {listing(rare)}, of which nothing is said."
        * bool(rare and len(jobs) >= ENOUGH),
        "payloads": "The agents' inputs and outputs: see `whobroke doctor`." * (not sees_payloads(anatomy)),
        "tokens": "Token counts and prices: see `whobroke doctor`."
        * (sum(job.cost is None for job in jobs) > len(jobs) / 2),
        "results": "The tools' results, without which an empty one is not seen."
        * (sum(c.result is None for c in tools) > len(tools) / 2),
        "scores": "Scores on each agent's output." * (not any(score.agent for job in jobs for score in job.run.scores)),
        "failures": f"30 failed runs; there are {failed}." * (failed < 30),
    }

    def section(assumes: list[str], *needs: str, always: str = "") -> Footing:
        wanted = [lacks[name] for name in needs if lacks[name]]
        grave = (
            len(jobs) < ENOUGH or ("payloads" in needs and lacks["payloads"]) or ("failures" in needs and failed < 10)
        )
        level: Literal["high", "medium", "low"] = "low" if grave else "medium" if wanted or always else "high"
        return Footing(level, assumes, [*wanted, *filter(None, [always])])

    return {
        "what_is_there": section(
            ["A decision is a route, a set of tools or a short field that varies between runs."],
            "runs",
            "tokens",
            "payloads",
        ),
        "fragility": section(
            [
                "A failed run has an error, a finding or a bad score.",
                "It is charged where that first shows, which may be a victim: `check` finds root causes.",
            ],
            *("failures", "scores"),
        ),
        "waste": section(
            ["These runs are typical. An agent that is idle in them may be there for a rare case."],
            "runs",
            "rare",
            "payloads",
        ),
        "failure_handling": section(["A failure that did not happen here is not judged."], "runs", "results"),
        "design": section(
            ["The other agents would take as long and answer as well as recorded. A cached answer costs nothing."],
            *("runs", "payloads", "tokens"),
            always="The new design's own runs: `whobroke review NEW --before OLD`, and `whobroke eval compare`.",
        ),
    }
