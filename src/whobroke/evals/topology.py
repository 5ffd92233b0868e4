"""Describes how agents are connected, and predicts their reliability if their errors are independent."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, Literal

from msgspec import Struct

from whobroke.model.errors import InputError


class Topology(Struct, frozen=True, omit_defaults=True):
    kind: Literal["agent", "chain", "branches", "vote", "retry"]
    agent: str = ""
    """The agent, or for branches the one that chooses among them."""
    parts: tuple["Topology", ...] = ()
    count: int = 0
    """The votes needed, or the attempts allowed."""
    shares: tuple[float, ...] = ()

    def walk(self) -> Iterator["Topology"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(node.agent for node in self.walk() if node.kind == "agent"))

    def reliability(self, rates: Mapping[str, Any]) -> Any:
        """Rates may be arrays. An agent without one is taken never to fail."""
        parts = [part.reliability(rates) for part in self.parts]
        match self.kind:
            case "agent":
                return rates.get(self.agent, 1.0)
            case "chain":
                return prod(parts)
            case "branches":
                return sum(share * part for share, part in zip(self.shares, parts, strict=True))
            case "retry":
                return 1 - (1 - parts[0]) ** self.count
        right: list[Any] = [1.0]  # The chance of each number of right votes.
        for part in parts:
            right = [same * (1 - part) + fewer * part for same, fewer in zip([*right, 0], [0, *right], strict=True)]
        return sum(right[self.count :])

    def __str__(self) -> str:
        parts = [str(part) for part in self.parts]
        match self.kind:
            case "agent":
                return self.agent
            case "chain":
                return " > ".join(filter(None, parts))
            case "branches":
                ways = [f"{part or 'end'} {share:.0%}" for part, share in zip(parts, self.shares, strict=True)]
                return f"({' | '.join(ways[:6])}{' | …' * (len(ways) > 6)})"
            case "retry":
                return f"retry({parts[0]}, {self.count} attempts)"
        return f"vote({', '.join(parts)}; {self.count} needed)"


def node(part: str | Topology) -> Topology:
    if not isinstance(part, str | Topology):
        raise InputError("topology", f"{part!r} is not an agent's name", "Use names, chain, router, vote and retry.")
    return Topology("agent", part) if isinstance(part, str) else part


def chain(*parts: str | Topology) -> Topology:
    """All must be right, whether they work in turn or side by side."""
    return Topology("chain", parts=tuple(map(node, parts)))


def router(agent: str, *branches: str | Topology, shares: Sequence[float] = ()) -> Topology:
    """The agent and one branch must be right. Without `shares`, the traces show how often each is taken."""
    if not branches or (shares and (len(shares) != len(branches) or min(shares) < 0 or not sum(shares))):
        raise InputError("router()", "it needs branches, and no shares or one for each", 'As in router("a", "b", "c").')
    ways = Topology("branches", agent, tuple(map(node, branches)), shares=tuple(each / sum(shares) for each in shares))
    return chain(agent, ways)


def vote(*parts: str | Topology, needs: int | None = None) -> Topology:
    """More than half must be right, or `needs` of them."""
    if not 1 <= (count := len(parts) // 2 + 1 if needs is None else needs) <= len(parts):
        raise InputError("vote()", f"{len(parts)} voters cannot give {count} votes", "Name each voter.")
    return Topology("vote", parts=tuple(map(node, parts)), count=count)


def retry(part: str | Topology, *, attempts: int) -> Topology:
    """One attempt must be right."""
    if attempts < 1:
        raise InputError("retry()", "it needs at least one attempt", "Count the first try too.")
    return Topology("retry", parts=(node(part),), count=attempts)
