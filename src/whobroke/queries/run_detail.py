"""Loads one stored run with all that its page shows. The last few are kept, since a long one is dear to rebuild."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Final

from whobroke.debug.one_run.explanation import Explanation, explain_run
from whobroke.ingest.assemble import assemble_with_sources
from whobroke.ingest.dialects.content import prompt_messages, reply
from whobroke.ingest.dialects.messages import Message
from whobroke.ingest.dialects.node import Node
from whobroke.live.selection import StoredSelection
from whobroke.model.path import Path, path_of
from whobroke.model.run import Call, Run
from whobroke.queries.api import Answers, no_run
from whobroke.queries.run_context import from_index
from whobroke.signals.findings import findings_of
from whobroke.store import runs, traces
from whobroke.store.traces import Trace

_KEPT_RUNS: Final = 8
_KEPT_BYTES: Final = 32 * 2**20
"""As stored, for all but the latest."""


@dataclass
class Opened:
    path: Path
    is_outline: bool
    """Its steps are there, and not what was said in them."""
    size: int = 0
    sources: dict[int, Node] = field(default_factory=dict)
    explanation: Explanation | None = None

    @property
    def run(self) -> Run:
        return self.path.run

    def exchange(self, call: Call) -> tuple[list[Message], Message | None]:
        """What a model was sent, and its reply."""
        node = self.sources.get(id(call))
        return (prompt_messages(node), reply(node)) if node else ([], None)


class Opener:
    def __init__(self, answers: Answers) -> None:
        self._store, self._settings = answers.store, answers.settings
        self._kept: OrderedDict[tuple[Trace, ...], Opened] = OrderedDict()
        self._large = threading.Lock()

    def outline(self, family: list[Trace]) -> Opened:
        """Quick whatever its length, once the run has been measured."""
        if kept := self._kept.get(tuple(family)):
            return kept
        if (run := self._measured(family)) is None:
            return self.whole(family)
        run.input = None if run.input_size is None else ""  # So that the steps have their numbers.
        return Opened(path_of(run), is_outline=True)

    def whole(self, family: list[Trace]) -> Opened:
        if sum(trace.bytes for trace in family) < 2**20:
            return self._kept.get(tuple(family)) or self._open(family)
        with self._large:
            return self._kept.get(tuple(family)) or self._open(family)

    def explained(self, opened: Opened) -> Explanation:
        if opened.explanation is None:
            around = from_index(StoredSelection((), self._settings, store=self._store), opened.run)
            opened.explanation = explain_run(around._replace(path=opened.path), self._settings)
        return opened.explanation

    def _measured(self, family: list[Trace]) -> Run | None:
        return next((each.run for each in runs.numbered(self._store, [family[0].run or 0]).values()), None)

    def _open(self, family: list[Trace]) -> Opened:
        items = [item for groups in traces.groups(self._store, family[:1]) for group in groups for item in group.items]
        run, nodes = assemble_with_sources(items, self._settings, "all") if items else (None, [])
        if run is None:
            raise no_run(family[0].id)
        if (measured := self._measured(family)) and measured.spans == run.spans:
            run.findings = measured.findings
        findings_of(run, self._settings)
        if run.conversation and not run.conversation_turn:
            run.conversation_turn = runs.earlier_turns(self._store, run.conversation, family[0][:2]) + 1
        sources = {id(call): node for call, node in zip(run.calls, nodes, strict=False)}
        opened = Opened(path_of(run), False, sum(trace.bytes for trace in family), sources)
        kept = OrderedDict(list(self._kept.items())[1 - _KEPT_RUNS :])  # Other threads are reading the old one.
        while sum(each.size for each in kept.values()) > _KEPT_BYTES:
            kept.popitem(last=False)
        self._kept = kept | {tuple(family): opened}
        return opened
