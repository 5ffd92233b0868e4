"""Reports a model's suggestions, and what people have made of them."""

from whobroke.model.change import Decisions, Hypothesis
from whobroke.model.errors import InputError
from whobroke.model.text import listing
from whobroke.model.verdict import HypothesisSeen


def seen(hypothesis: Hypothesis, decisions: Decisions) -> HypothesisSeen:
    opinion = next((each for each in reversed(decisions.opinion) if each.hypothesis == hypothesis.id), None)
    return HypothesisSeen(
        hypothesis.id,
        hypothesis.model,
        hypothesis.component,
        hypothesis.text,
        hypothesis.test,
        hypothesis.step,
        list(hypothesis.runs),
        "suggested" if opinion is None else "accepted" if opinion.accepted else "rejected",
        opinion.reason if opinion else None,
    )


def find_hypothesis(decisions: Decisions, name: str) -> Hypothesis:
    for each in decisions.hypothesis:
        if each.id == name.strip().lower():
            return each
    known = listing([each.id for each in decisions.hypothesis[-6:]])
    remedy = (
        f"The latest are {known}." if known else "`whobroke explain --llm` makes them. Give the same store or file."
    )
    raise InputError("ID", f"no hypothesis has the id {name!r:.60}", remedy)
