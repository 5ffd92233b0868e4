"""Limits a run's hand-offs, its repeated tool calls, and who writes what."""

import logging
import secrets
import sqlite3
from collections import Counter
from fnmatch import fnmatchcase
from typing import Any, Final

import msgspec

from whobroke.guard.ledger import Ledger
from whobroke.guard.policy import Policy
from whobroke.guard.refusals import shown
from whobroke.model.names import PASSES_ON
from whobroke.model.text import listing, plural, same_data
from whobroke.tracing import harmless

_log: Final = logging.getLogger("whobroke")
_sorted_json: Final = msgspec.json.Encoder(order="sorted").encode


def _canonical(arguments: Any) -> bytes | str:
    try:
        return _sorted_json(arguments)
    except (TypeError, ValueError, RecursionError):
        return same_data(arguments)


class Traffic:
    def __init__(self, guard: Policy, ledger: Ledger) -> None:
        self._guard, self._limits, self._ledger = guard, guard.limits, ledger
        self.hops = 0
        self.awaited: set[str] = set()
        """Agents that were handed work, and have not been seen to begin."""
        self._rounds: Counter[tuple[str, str]] = Counter()
        self._sent_to: dict[str, set[str]] = {}
        self._new_calls = 0
        self._seen_calls: set[int] = set()
        self._calls: Counter[int] = Counter()
        self._writers: dict[str, str] = {}
        self._lessee: str | None = None

    def hand_off(self, sender: str, receiver: str, *, by_tool: bool = False) -> None:
        """`by_tool` says that the sender's last tool call was only the way to the receiver."""
        limits, ledger = self._limits, self._ledger
        with ledger.lock:
            ledger.check()
            if limits.edges is not None and not self._guard.allows(sender, receiver):
                peers = listing(list(map(shown, self._guard.peers_of(sender))))
                others = f"It may hand work to {peers}." if peers else "It must finish the work itself."
                ledger.refuse(
                    "peer_forbidden", f"{shown(sender)} may not hand work to {shown(receiver)}. {others}", sender
                )
            if limits.max_hops is not None and self.hops >= limits.max_hops:
                message = f"This run has made the {plural(limits.max_hops, 'hand-off')} that it may, and is stopped."
                ledger.refuse("max_hops", message, sender, ends_run=True)
            if limits.max_rounds:
                self._count_round(sender, receiver, limits.max_rounds, by_tool)
            self.hops += 1
            self.awaited.add(receiver)

    def _count_round(self, sender: str, receiver: str, most: int, by_tool: bool) -> None:
        """To send several at once is one round: the sender must have been handed work in between."""
        if self._new_calls > by_tool:
            self._rounds.clear()
        self._new_calls = 0
        if receiver not in (sent := self._sent_to.setdefault(sender, set())):
            if self._rounds[sender, receiver] >= most:
                message = f"{shown(sender)} has passed the work to {shown(receiver)} {plural(most, 'time')} "
                message += "with no new tool call in between, so the run is stopped."
                self._ledger.refuse("ping_pong", message, sender, ends_run=True)
            self._rounds[sender, receiver] += 1
            sent.add(receiver)
        self.heard_back(receiver)

    def heard_back(self, agent: str) -> None:
        self._sent_to.pop(agent, None)

    def call_tool(self, name: str, arguments: Any, agent: str) -> None:
        limits, ledger = self._limits, self._ledger
        record = self._guard.record_of(name, arguments) if limits.writes else None
        if not (limits.max_same_calls or limits.max_rounds) or PASSES_ON.match(name):
            return self.write(record, agent) if record else None
        key = hash((agent, name, _canonical(arguments)))
        with ledger.lock:
            most = limits.max_same_calls
            if most and self._calls[key] >= most and not any(fnmatchcase(name, each) for each in limits.polling):
                message = f"{shown(agent)} has called {shown(name)} {plural(most, 'time')} with these arguments. "
                ledger.refuse("repeated_call", message + "Use the result that it gave.", agent)
            self._calls[key] += 1
        if record:
            self.write(record, agent)
        with ledger.lock:
            if key not in self._seen_calls:
                self._seen_calls.add(key)
                self._new_calls += 1
                if record:  # What was looked up before may have changed.
                    self._calls = Counter({key: self._calls[key]})
        return None

    def made_progress(self) -> None:
        self._rounds.clear()

    def write(self, record: str, agent: str) -> None:
        ledger = self._ledger
        with ledger.lock:
            if (owner := self._writers.get(record, agent)) != agent:
                message = f"{shown(owner)} has written to {shown(record)} in this run, so {shown(agent)} may not."
                ledger.refuse("second_writer", message, agent)
            elif not self._guard.leases:
                self._writers[record] = agent
                return
            self._lessee = self._lessee or secrets.token_hex(8)
        if self._guard.leases and owner == agent:
            self._lease(record, agent)

    def _lease(self, record: str, agent: str) -> None:
        """The database is asked outside the lock, so the record's writer within the run is settled afterwards."""
        assert self._guard.leases
        assert self._lessee
        try:
            taken = self._guard.leases.take(record, self._lessee)
        except (OSError, sqlite3.Error) as error:
            _log.warning("whobroke cannot take a lease: %s", error)
            message = f"It cannot be made sure that no other run writes to {shown(record)}. Try again later."
            return self._ledger.refuse("lease_unavailable", message, agent)
        if not taken:
            return self._ledger.refuse("leased", f"Another run is writing to {shown(record)}. Try again later.", agent)
        with self._ledger.lock:
            first = self._writers.setdefault(record, agent)
        return None if first == agent else self.write(record, agent)

    def end(self) -> None:
        if self._lessee and self._guard.leases:
            with harmless():
                self._guard.leases.release(self._lessee)
