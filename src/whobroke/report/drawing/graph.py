"""Draws the graph of the agents, with their health and the work that passes between them."""

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from typing import Final, NamedTuple

from whobroke.model.text import shorten
from whobroke.model.verdict import IncidentReport, WorkflowReport
from whobroke.report.drawing.layers import Layers, Link
from whobroke.review.result import WorkflowReview

_MOST_AGENTS: Final = 60
_MOST_EDGES: Final = 90
_SHOWN_WHOLE: Final = 8
_HEIGHT, _MARGIN = 48, 6
_ROOM: Final = {"wide": 1080, "narrow": 340}
LEGIBLE: Final = 0.7
Point = tuple[float, float]


class Health(NamedTuple):
    role: str
    note: str
    kind: str = "agent"


class Box(NamedTuple):
    x: float
    y: float
    width: float
    name: str
    label: str
    health: Health
    height: float = _HEIGHT


class Arrow(NamedTuple):
    link: Link
    path: str
    tip: str
    per_run: float
    hot: bool
    label: tuple[float, float, str] | None


class GraphView(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]
    agents_left_out: int = 0
    edges_left_out: int = 0
    screen: str = "wide"

    @property
    def overflow(self) -> float:
        """How much of it is out of sight at the smallest legible size."""
        return max(0, self.width * LEGIBLE - _ROOM[self.screen])


def views(workflow: WorkflowReport, incidents: Sequence[IncidentReport], *, path_only: bool = False) -> list[GraphView]:
    """One for wide screens and one for narrow ones. A tool or model at fault stands before the agents that it harms.

    Of a large system only what the incidents involve is drawn: with `path_only`, and where a phone has no room.
    """
    health = _health(workflow, incidents, path_only)
    traffic = {(e.sender, e.receiver): e.per_run for e in workflow.edges if e.sender != e.receiver}
    for incident in incidents:
        if (cause := incident.causes[0]).kind != "agent" and health[cause.component].kind != "agent":
            places = {each.where for each in incident.evidence}
            callers = [agent for agent in health if f"{cause.component} (in {agent})" in places]
            traffic |= {(cause.component, agent): 0.0 for agent in callers or incident.victims or list(health)[:1]}
    return _views(health, traffic, path_only=path_only, thin_for_phones=bool(incidents))


def of_review(review: WorkflowReview) -> list[GraphView]:
    health = dict.fromkeys((each.agent for each in review.agents), Health("", ""))
    for step in (each for each in review.design.steps if each.action in ("drop", "merge")):
        health[step.agents[0]] = Health("degraded", f"▲ {step.action}")
    return _views(
        health, {(e.sender, e.receiver): e.per_run for e in review.edges}, path_only=False, thin_for_phones=False
    )


def _views(
    health: dict[str, Health], traffic: dict[Link, float], *, path_only: bool, thin_for_phones: bool
) -> list[GraphView]:
    traffic = {link: per_run for link, per_run in traffic.items() if link[0] != link[1] and set(link) <= health.keys()}
    culprits, victims = ({name for name in health if health[name].role == role} for role in ("culprit", "victim"))
    between = _reached(culprits, traffic) & _reached(victims, [link[::-1] for link in traffic])
    involved = between | {name for name, each in health.items() if each.role not in ("nominal", "unknown", "")}
    around = involved | {name for link in traffic if not victims and culprits & set(link) for name in link}
    hot = {link for link in traffic if set(link) <= between and link[1] not in culprits}

    def drafts(chosen: Collection[str]) -> list[GraphView]:
        kept = set(sorted((name for name in health if name in chosen), key=lambda n: n not in involved)[:_MOST_AGENTS])
        links = sorted((link for link in traffic if set(link) <= kept), key=lambda link: -traffic[link])
        shown = set(sorted(links, key=lambda link: link not in hot)[:_MOST_EDGES])
        layers = Layers([name for name in health if name in kept], [link for link in links if link in shown])
        made = (_Drafter(layers, health, upright).view(traffic, hot) for upright in (False, True))
        return [GraphView(*each[:4], len(health) - len(kept), len(links) - len(shown)) for each in made]

    def best(options: list[GraphView], screen: str) -> GraphView:
        return min((each._replace(screen=screen) for each in options), key=lambda each: (each.overflow, each.height))

    if not health:
        return []
    whole = drafts(around if path_only and len(health) > _SHOWN_WHOLE else health)
    narrow = best(whole, "narrow")
    return [best(whole, "wide"), best(drafts(around), "narrow") if narrow.overflow and thin_for_phones else narrow]


def _health(workflow: WorkflowReport, incidents: Sequence[IncidentReport], only_theirs: bool) -> dict[str, Health]:
    found = {}
    for agent in (each.agent for each in workflow.agents):
        states = {metric.state for metric in workflow.metrics if metric.metric.startswith(f"agent:{agent}/")}
        state = next((each for each in ("critical", "degraded", "nominal") if each in states), "unknown")
        state = "unknown" if workflow.status == "unknown" else state
        notes = {"nominal": "✓ nominal", "unknown": "? not judged"}
        found[agent] = Health("", "") if only_theirs else Health(state, notes.get(state, f"▲ {state}"))
    for incident in incidents:
        found |= dict.fromkeys(incident.involved & found.keys(), Health("victim", "▲ affected"))
        found |= dict.fromkeys(incident.victims, Health("victim", "▲ victim"))
    for cause in (each for incident in incidents for each in incident.causes[1:] if each.confidence >= 0.1):
        if cause.component in found:
            found[cause.component] = Health("suspect", f"? suspect, {cause.confidence:.2f}")
    agents = set(found)
    for cause in (incident.causes[0] for incident in incidents):
        word = "✕ root cause" if cause.confidence >= 0.7 else "? first suspect"
        kind = "agent" if cause.component in agents else cause.kind
        found[cause.component] = Health("culprit", f"{word}, {cause.confidence:.2f}", kind)
    return found


def _reached(starts: Collection[str], links: Collection[Link]) -> set[str]:
    found = set(starts)
    while more := {receiver for sender, receiver in links if sender in found} - found:
        found |= more
    return found


class _Drafter:
    """Works in (along, across): the order of work runs left to right, or if `upright`, downwards."""

    def __init__(self, layers: Layers, health: dict[str, Health], upright: bool) -> None:
        self._layers, self._health, self._upright = layers, health, upright
        self._labels = {
            name: shorten(name if health[name].kind in ("agent", name) else f"{health[name].kind} {name}", 22)
            for name in layers.depth
            if isinstance(name, str)
        }
        widths = {n: round(max(72, 8 * len(text), 6.4 * len(health[n].note))) + 18 for n, text in self._labels.items()}
        rows = [[widths[stop] for stop in row if isinstance(stop, str)] for row in layers.rows]
        self._long = [_HEIGHT if upright else max(row) for row in rows]
        self._broad = max(widths.values()) if upright else _HEIGHT
        gap = 48 if upright else max(56, min(96, (_ROOM["wide"] - sum(self._long)) // len(rows)))
        self._starts = [0, *accumulate(each + gap for each in self._long)]
        self._across = layers.across(self._broad + 12, 16)
        self._taken: list[Point] = []

    def view(self, traffic: dict[Link, float], hot: Collection[Link]) -> GraphView:
        boxes = []
        for name, label in self._labels.items():
            depth = self._layers.depth[name]
            corner = self._xy(self._starts[depth], self._across[name] - self._broad / 2)
            boxes.append(
                Box(*corner, self._broad if self._upright else self._long[depth], name, label, self._health[name])
            )
        arrows = [self._arrow(link, traffic[link], link in hot) for link in self._layers.routes]
        reach = max(at + (self._broad / 2 if isinstance(stop, str) else 16) for stop, at in self._across.items())
        width, height = self._xy(self._starts[-2] + self._long[-1] + _MARGIN, reach + _MARGIN)
        return GraphView(width, height, boxes, sorted(arrows, key=lambda arrow: arrow.hot))

    def _xy(self, along: float, across: float) -> Point:
        x, y = (across, along) if self._upright else (along, across)
        return round(x + _MARGIN, 1), round(y + _MARGIN, 1)

    def _arrow(self, link: Link, per_run: float, hot: bool) -> Arrow:
        route = self._layers.routes[link]
        sign = 1 if route[0] == link[0] else -1
        aside = -sign * self._broad / 4 * (link[::-1] in self._layers.routes)
        points: list[Point] = []
        for stop in route:
            depth = self._layers.depth[stop]
            across = self._across[stop] + aside * isinstance(stop, str)
            points += [(self._starts[depth], across), (self._starts[depth] + self._long[depth], across)]
        points = points[1:-1][::sign]
        (end, level), points[-1] = points[-1], (points[-1][0] - 8 * sign, points[-1][1])
        path = self._at("M", points[0])
        for one, two in pairwise(points):
            middle = (one[0] + two[0]) / 2
            path += self._at("C", (middle, one[1]), (middle, two[1]), two)
        tip = self._at("M", (end, level), (end - 9 * sign, level - 4.5), (end - 9 * sign, level + 4.5)) + "z"
        return Arrow(link, path, tip, per_run, hot, self._label(points, per_run) if per_run else None)

    def _at(self, command: str, *points: Point) -> str:
        return command + " ".join("{},{}".format(*self._xy(*point)) for point in points)

    def _label(self, points: list[Point], per_run: float) -> tuple[float, float, str] | None:
        """On the edge, where no other label is."""
        for one, two in sorted(pairwise(points), key=lambda part: part[0][1] != part[1][1]):
            for t in (0.5, 0.68, 0.32):
                ease, pace = t * t * (3 - 2 * t), 1.5 * t * (1 - t) + t**3
                x, y = self._xy(one[0] + (two[0] - one[0]) * pace, one[1] + (two[1] - one[1]) * ease)
                if all(abs(x - other[0]) > 36 or abs(y - other[1]) > 14 for other in self._taken):
                    self._taken.append((x, y))
                    return x, y, traffic_words(per_run)
        return None


def traffic_words(per_run: float) -> str:
    return (
        f"\u00d7{per_run:,.{int(per_run < 10)}f}"
        if per_run >= 1.05
        else "<1%"
        if per_run < 0.005
        else f"{min(per_run, 1):.0%}"
    )
