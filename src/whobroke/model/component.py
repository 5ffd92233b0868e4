"""What can be blamed."""

from typing import Final, NamedTuple


class Component(NamedTuple):
    kind: str
    """agent, tool, model or traffic."""
    name: str


TRAFFIC: Final = Component("traffic", "traffic")
