"""Makes an architecture review from files, a store or a cluster."""

from collections.abc import Sequence
from itertools import groupby

from whobroke.batch.load import on_cluster
from whobroke.ingest.selection import Selection
from whobroke.model.errors import InputError
from whobroke.model.places import Place
from whobroke.review.result import Review, WorkflowReview
from whobroke.review.reviewing import compare, review
from whobroke.review.sample import sample


def review_selection(selection: Selection, before: Sequence[Place] = (), cluster: str | None = None) -> Review:
    """When comparing, environments are not kept apart, since the two sides may be two environments."""
    sides: dict[bool, list[WorkflowReview]] = {}
    if cluster:
        with on_cluster(cluster, selection) as workers:
            sides = workers.reviews(before)
    else:
        for earlier, pairs in groupby(selection.runs(before=before), key=lambda pair: pair[1]):
            samples = sample((run for run, _ in pairs), selection.settings, as_one=bool(before))
            sides[earlier] = [review(each, selection.settings) for each in samples]
    for earlier in (False, *[True] * bool(before)):
        if not sides.get(earlier):
            place = before[0] if earlier else selection.place
            raise InputError(place, "no run has an agent, a model call or a tool call", "See `whobroke doctor`.")
    return Review(
        runs=sum(each.runs for each in sides[False]),
        workflows=sides[False],
        comparisons=compare(sides.get(True, ()), sides[False]),
        skipped=selection.reading.skipped,
    )
