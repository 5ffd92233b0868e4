import re
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from whobroke.model.clock import HOUR
from whobroke.model.verdict import AgentUse, Chart, Edge, WorkflowReport
from whobroke.report.drawing.graph import views
from whobroke.report.drawing.plots import plot


def workflow(count, links):
    empty = dict.fromkeys(("baseline", "lacking", "cost_per_successful_run", "routing"))
    empty |= {name: [] for name in ("metrics", "errors", "scores", "changes")}
    agents = [AgentUse("a" * (1 + number), 1, 1, 1, None) for number in range(count)]
    edges = [Edge(agents[a % count].agent, agents[b % count].agent, 1 / (1 + a)) for a, b in links]
    return WorkflowReport(
        name="w", status="unknown", runs=1, start="", end="", runs_judged=0, agents=agents, edges=edges, **empty
    )


@settings(max_examples=40)
@given(st.integers(1, 25), st.lists(st.tuples(st.integers(0, 24), st.integers(0, 24)), max_size=60))
def test_in_any_graph_boxes_stand_apart_and_each_arrow_ends_at_its_receiver(count, links):
    system = workflow(count, links)
    for view in views(system, []):
        boxes = {box.name: box for box in view.boxes}
        assert {arrow.link for arrow in view.arrows} == {
            (e.sender, e.receiver) for e in system.edges if e.sender != e.receiver
        }
        assert all(0 <= b.x <= view.width - b.width and 0 <= b.y <= view.height - b.height for b in view.boxes)
        for a, b in combinations(view.boxes, 2):
            assert a.x + a.width < b.x or b.x + b.width < a.x or a.y + a.height < b.y or b.y + b.height < a.y
        for arrow in view.arrows:
            (x, y), box = map(float, re.match(r"M(\S+),(\S+)", arrow.tip).groups()), boxes[arrow.link[1]]
            assert (-0.2 < x - box.x < box.width + 0.2, -0.2 < y - box.y < box.height + 0.2) == (True, True)


numbers = st.floats(-1e15, 1e15) | st.floats(0, 1)


@given(
    st.lists(numbers, min_size=1, max_size=5),
    numbers,
    st.none() | numbers,
    st.sampled_from(["score", "usd", "seconds"]),
)
def test_whatever_the_values_a_chart_stays_in_its_frame(values, normal, threshold, unit):
    drawn = plot(
        Chart([((500_000 + n) * HOUR, value, 9) for n, value in enumerate(values)], normal, threshold, []), unit
    )
    left, top, right, bottom = drawn.frame
    assert all(left <= x <= right and top <= y <= bottom for x, y, _ in drawn.dots)
    assert all(top <= y <= bottom for y, _, _ in drawn.levels)
    assert 2 <= len(drawn.y_ticks) <= 7
