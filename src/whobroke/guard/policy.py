"""Defines a set of limits. It never changes, so one serves every run of an application."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fnmatch import fnmatchcase
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import msgspec

from whobroke.contracts.files import needed_contracts
from whobroke.guard.budget import Dollars, exact
from whobroke.guard.typed import is_schema
from whobroke.model.limits import Limits
from whobroke.model.settings import Price

if TYPE_CHECKING:
    from whobroke.guard.leases import Leases

_SLOT: Final = re.compile(r"\{([^{}]+)\}")


class Policy:
    def __init__(
        self,
        *,
        max_hops: int | None = None,
        edges: Iterable[tuple[str, str]] | None = None,
        max_rounds: int | None = None,
        max_same_calls: int | None = None,
        polling: Iterable[str] = (),
        budget_usd: Dollars | None = None,
        budget_tokens: int | None = None,
        budget_seconds: float | None = None,
        prices: Mapping[str, Mapping[str, float] | Price] | None = None,
        writes: Mapping[str, str] | None = None,
        leases: str | PathLike[str] | None = None,
        lease_seconds: float = 900,
        schemas: Mapping[tuple[str, str], type] | None = None,
        contracts: str | PathLike[str] | None = None,
        board: Mapping[str, Mapping[str, Iterable[str]]] | None = None,
        watch_only: bool = False,
    ) -> None:
        """Every limit is optional. One that makes no sense raises ValueError here, and not in the middle of a run."""
        given = {
            "max_hops": max_hops,
            "edges": None if edges is None else list(edges),
            "max_rounds": max_rounds,
            "max_same_calls": max_same_calls,
            "polling": [polling] if isinstance(polling, str) else list(polling),
            "budget_usd": float(budget_usd) if isinstance(budget_usd, Decimal | str) else budget_usd,
            "budget_tokens": budget_tokens,
            "budget_seconds": budget_seconds,
            "writes": writes or {},
            "leases": leases and fspath(leases),
            "lease_seconds": lease_seconds,
            "contracts": contracts and fspath(contracts),
            "board": board,
            "watch_only": watch_only,
        }
        try:
            self.limits = limits = msgspec.convert(given, Limits)
            self.prices = msgspec.convert(prices or {}, dict[str, Price])
        except msgspec.ValidationError as error:
            raise ValueError(f"Guard: {error}".replace("`$.", "`")) from None
        self.budget = None if budget_usd is None else exact(budget_usd)
        self._edges = {pair for edge in limits.edges or () for pair in (edge, edge[::-1])}
        self._patterns = [edge for edge in self._edges if "*" in edge[0] + edge[1]]
        known = needed_contracts(Path(limits.contracts)) if limits.contracts else []
        self.schemas: dict[tuple[str, str], Any] = {(c.terms.sender, c.terms.consumer): c for c in known}
        self.schemas |= schemas or {}
        if odd := [each for each in self.schemas.values() if not is_schema(each)]:
            raise ValueError(f"Guard: {odd[0]!r} in `schemas` is not a dataclass or a Pydantic model")
        self.leases: Leases | None = None
        if limits.leases:
            from whobroke.guard import leases as lending

            self.leases = lending.Leases(limits.leases, limits.lease_seconds)

    def allows(self, sender: str, receiver: str) -> bool:
        if self.limits.edges is None or (sender, receiver) in self._edges:
            return True
        return any(fnmatchcase(sender, one) and fnmatchcase(receiver, other) for one, other in self._patterns)

    def peers_of(self, agent: str) -> list[str]:
        return sorted({other for one, other in self._edges if one == agent or fnmatchcase(agent, one)})

    def record_of(self, tool: str, arguments: Any) -> str | None:
        """What a call writes to. An argument that is left out stands as its name, and so as one shared record."""
        writes = self.limits.writes
        template = writes.get(tool) or next((each for name, each in writes.items() if fnmatchcase(tool, name)), None)

        def filled(slot: re.Match[str]) -> str:
            if not isinstance(arguments, Mapping):
                return slot[0] if arguments is None else str(arguments).strip()
            value: Any = arguments
            for name in slot[1].split("."):
                value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
            return slot[0] if value is None else str(value).strip()

        return template and _SLOT.sub(filled, template)
