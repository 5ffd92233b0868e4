"""Defines a component, which is anything that can be blamed."""

from typing import Final, NamedTuple


class Component(NamedTuple):
    kind: str
    """agent, tool, model, traffic, or workflow for the code around the agents."""
    name: str


TRAFFIC: Final = Component("traffic", "traffic")
