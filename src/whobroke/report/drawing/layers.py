"""Places a directed graph in layers, after Sugiyama. An edge that skips layers gets a lane of its own in each."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Final, TypeAlias

Link: TypeAlias = tuple[str, str]
Stop: TypeAlias = str | tuple[Link, int]
"""A node, or the place at which an edge crosses a layer."""
_SWEEPS: Final = 4


class Layers:
    def __init__(self, nodes: Sequence[str], links: Sequence[Link]) -> None:
        """Where links form a loop, the last of them is the one that points back."""
        self.depth: dict[Stop, int] = dict(_depths(nodes, links).items())
        self.routes: dict[Link, list[Stop]] = {}
        """From the lower layer to the higher, whichever way the edge points."""
        self._near: dict[int, defaultdict[Stop, list[Stop]]] = {-1: defaultdict(list), 1: defaultdict(list)}
        for link in links:
            first, last = sorted(link, key=self.depth.__getitem__)
            crossings: dict[Stop, int] = {(link, at): at for at in range(self.depth[first] + 1, self.depth[last])}
            self.depth |= crossings
            self.routes[link] = [first, *crossings, last]
            for one, two in pairwise(self.routes[link]):
                self._near[1][one].append(two)
                self._near[-1][two].append(one)
        self.rows: list[list[Stop]] = [[] for _ in range(max(self.depth.values(), default=0) + 1)]
        for stop, depth in self.depth.items():
            self.rows[depth].append(stop)

    def across(self, node_room: float, lane_room: float) -> dict[Stop, float]:
        """The middle of each stop within its layer, from 0 on: as near its neighbours as the others let it be."""

        def room(stop: Stop) -> float:
            return node_room if isinstance(stop, str) else lane_room

        at: dict[Stop, float] = {}
        for row in self.rows:
            at.update(zip(row, _packed([0.0] * len(row), list(map(room, row))), strict=True))
        for sides in (*[(-1,), (1,)] * _SWEEPS, (-1,), (-1, 1), (-1, 1)):
            for row in self.rows[:: -sides[0]]:
                near = {stop: [each for side in sides for each in self._near[side][stop]] for stop in row}
                wanted = {stop: fmean(at[each] for each in near[stop] or [stop]) for stop in row}
                ordered = sorted(row, key=lambda stop: (round(wanted[stop], 3), at[stop]))
                places = _packed([wanted[stop] for stop in ordered], list(map(room, ordered)))
                at.update(zip(ordered, places, strict=True))
        edge = min((place - room(stop) / 2 for stop, place in at.items()), default=0)
        return {stop: round(place - edge, 1) for stop, place in at.items()}


def _depths(nodes: Sequence[str], links: Sequence[Link]) -> dict[str, int]:
    """The longest path to each node, without the links that close a loop."""
    reaches, forward = {node: {node} for node in nodes}, []
    for sender, receiver in links:
        if sender not in reaches[receiver]:
            forward.append((sender, receiver))
            for reached in reaches.values():
                if sender in reached:
                    reached |= reaches[receiver]
    depth = dict.fromkeys(nodes, 0)
    for sender, receiver in sorted(forward, key=lambda link: -len(reaches[link[0]])):
        depth[receiver] = max(depth[receiver], depth[sender] + 1)
    return depth


def _packed(wanted: Sequence[float], rooms: Sequence[float]) -> list[float]:
    """The nearest places that keep this order and do not overlap, by pooling neighbours that would."""
    offsets, taken = [], 0.0
    pools: list[tuple[float, int]] = []
    for place, room in zip(wanted, rooms, strict=True):
        offsets.append(taken + room / 2)
        taken += room
        total, count = place - offsets[-1], 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            total, count = total + pools[-1][0], count + pools.pop()[1]
        pools.append((total, count))
    starts = (total / count for total, count in pools for _ in range(count))
    return [start + offset for start, offset in zip(starts, offsets, strict=True)]
