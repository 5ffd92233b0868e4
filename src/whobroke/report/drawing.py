"""The geometry of the agent graph and of a metric's chart. The templates turn it into SVG."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from whobroke.model.clock import DAY, iso
from whobroke.model.text import shorten
from whobroke.model.verdict import Chart, IncidentReport, WorkflowReport
from whobroke.report.words import amount

BOX: Final = (150, 46)
_STEP: Final = (205, 70)
_MOST_AGENTS: Final = 60
CHART: Final = (460, 190)
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 12, 22, 24


class Box(NamedTuple):
    x: float
    y: float
    name: str
    label: str
    role: str
    note: str


class Arrow(NamedTuple):
    path: str
    title: str
    width: float
    hot: bool


class Graph(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]


def graph(workflow: WorkflowReport, incident: IncidentReport | None) -> Graph:
    """Left to right in the order of work. A tool or model at fault stands before the agents that it harms."""
    agents = [each.agent for each in workflow.agents[:_MOST_AGENTS]]
    edges = [
        (e.sender, e.receiver, e.per_run)
        for e in workflow.edges
        if {e.sender, e.receiver} <= set(agents) and e.sender != e.receiver
    ]
    notes = dict.fromkeys(incident.victims, ("victim", "victim")) if incident else {}
    if incident:
        cause = incident.causes[0]
        notes |= {
            each.component: ("suspect", f"suspect, {each.confidence:.2f}")
            for each in incident.causes
            if each.confidence >= 0.1
        }
        word = "root cause" if cause.confidence >= 0.7 else "first suspect"
        notes[cause.component] = (
            "culprit",
            f"{'' if cause.kind == 'agent' else cause.kind + ': '}{word}, {cause.confidence:.2f}",
        )
        if cause.component not in agents:
            callers = [
                a for a in agents if any(each.where == f"{cause.component} (in {a})" for each in incident.evidence)
            ]
            edges += [
                (cause.component, agent, 0.0)
                for agent in callers or [v for v in incident.victims if v in agents] or agents[:1]
            ]
            agents.append(cause.component)
    layer = _layers(agents, edges)
    columns = [
        [agent for agent in agents if layer[agent] == number] for number in range(max(layer.values(), default=0) + 1)
    ]
    tallest = max(map(len, columns))
    places = {
        agent: (10 + number * _STEP[0], 36 + (row + (tallest - len(column)) / 2) * _STEP[1])
        for number, column in enumerate(columns)
        for row, agent in enumerate(column)
    }
    boxes = [Box(*places[agent], agent, shorten(agent, 19), *notes.get(agent, ("", ""))) for agent in agents]
    arrows = [
        Arrow(
            _curve(places[sender], places[receiver]),
            f"{sender} → {receiver}" + (f": {per_run:.2f} per run" if per_run else ""),
            1 + 1.5 * min(per_run, 1),
            sender in notes and notes.get(receiver, ("",))[0] == "victim",
        )
        for sender, receiver, per_run in edges
    ]
    return Graph(len(columns) * _STEP[0] - _STEP[0] + BOX[0] + 20, tallest * _STEP[1] + 40, boxes, arrows)


def _layers(agents: list[str], edges: Sequence[tuple[str, str, float]]) -> dict[str, int]:
    """The longest path to each agent, taking the busiest edges first and leaving out those that close a loop."""
    reaches: dict[str, set[str]] = {agent: {agent} for agent in agents}
    forward = []
    for sender, receiver, _ in sorted(edges, key=lambda edge: -edge[2]):
        if sender not in reaches[receiver]:
            forward.append((sender, receiver))
            for reached in reaches.values():
                if sender in reached:
                    reached |= reaches[receiver]
    layer = dict.fromkeys(agents, 0)
    for sender, receiver in sorted(forward, key=lambda edge: -len(reaches[edge[0]])):
        layer[receiver] = max(layer[receiver], layer[sender] + 1)
    return layer


def _curve(start: tuple[float, float], end: tuple[float, float]) -> str:
    (x1, y1), (x2, y2), (width, height) = start, end, BOX
    if 0 < x2 - x1 <= _STEP[0]:
        x1, y1, y2, middle = x1 + width, y1 + height / 2, y2 + height / 2, (x1 + width + x2) / 2
        return f"M{x1},{y1} C{middle},{y1} {middle},{y2} {x2 - 2},{y2}"
    # An edge that skips a column arcs above the boxes, and one that goes back arcs below.
    down = x2 <= x1
    x1, x2, y1, y2, bend = (x1 + width / 2, x2 + width / 2, y1 + height * down, y2 + height * down, 40 if down else -40)
    return f"M{x1},{y1} C{x1},{y1 + bend} {x2},{y2 + bend} {x2},{y2 + bend / 20}"


class Plot(NamedTuple):
    line: str
    dots: list[tuple[float, float, str]]
    levels: list[tuple[float, str, str]]
    """The normal level and the threshold: height, kind and caption."""
    marks: list[tuple[float, str, str]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    frame: tuple[int, int, int, int]


def plot(chart: Chart, unit: str) -> Plot | None:
    points = [point for point in chart.points if point[2] >= 5] or chart.points
    if not points:
        return None
    first, last = points[0][0], points[-1][0]
    levels = [(chart.normal, "normal"), *([(chart.threshold, "threshold")] if chart.threshold is not None else [])]
    values = [*(value for _, value, _ in points), *(value for value, _ in levels)]
    margin = (max(values) - min(values)) * 0.1 or abs(values[0]) * 0.1 or 0.01
    low = max(0.0, min(values) - margin) if min(values) >= 0 else min(values) - margin
    high = min(1.0, max(values) + margin) if unit == "share" else max(values) + margin
    right, bottom = CHART[0] - _RIGHT, CHART[1] - _BOTTOM

    def x(time: float) -> float:
        return round(_LEFT + (right - _LEFT) * (time - first) / (last - first or 1), 1)

    def y(value: float) -> float:
        return round(bottom - (bottom - _TOP) * (value - low) / (high - low or 1), 1)

    dated = last > DAY  # Two batches are drawn by position, not by date.

    def when(time: int) -> str:
        return iso(time)[5:10] if last - first > 3 * DAY else iso(time)[5:16].replace("T", " ")

    times = [first + (last - first) * step // 4 for step in range(5)]
    return Plot(
        " ".join(f"{x(time)},{y(value)}" for time, value, _ in points),
        [
            (x(t), y(v), f"{iso(t)[:16].replace('T', ' ') + ' UTC: ' if dated else ''}{amount(v, unit)} in {n:,} runs")
            for t, v, n in points
        ],
        [(y(value), kind, f"{kind} {amount(value, unit)}") for value, kind in levels],
        [
            (x(time), text.partition(":")[0].replace(" ", "-"), text)
            for time, text in chart.marks
            if first <= time <= last
        ],
        [(x(time), when(time)) for time in times] if dated else [(x(first), "baseline"), (x(last), "compared")],
        [(y(value), amount(value, unit)) for value in (low, (low + high) / 2, high)],
        (_LEFT, _TOP, right, bottom),
    )
