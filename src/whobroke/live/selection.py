"""Reads a store's runs from its telemetry, exactly as a file's are read."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from whobroke.ingest.assemble import assemble
from whobroke.ingest.files import count_turn
from whobroke.ingest.formats import otlp_writer
from whobroke.ingest.privacy import redactor_for
from whobroke.ingest.selection import EARLIER_TURNS, Selection
from whobroke.model.run import Run
from whobroke.store import runs, traces
from whobroke.store.database import Store


@dataclass(kw_only=True)
class StoredSelection(Selection):
    store: Store
    only: Collection[str] | None = None
    """If given, just the runs with these trace ids."""

    @property
    def place(self) -> object:
        return self.store.path

    def keep_latest(self, count: int) -> int:
        if self.filtered or self.score_files or runs.backlog(self.store):
            return 0
        self.since = runs.start_of_latest(self.store, count)
        return runs.count_before(self.store, self.since)

    def named(self, ids: Collection[str]) -> list[Run]:
        return Selection.named(replace(self, only=None if self.score_files else ids), ids)

    def _around(self, among: Collection[Run]) -> Iterator[Run]:
        turns = [
            name
            for run in among
            if run.conversation
            for name in (run.id, *runs.turns_before(self.store, run.conversation, run.start, EARLIER_TURNS))
        ]
        return replace(self, only=turns).source()

    def otlp_lines(self) -> Iterator[str]:
        self.detail = "outline"
        wanted = {run.id for run, _ in self.runs()} if self.filtered else None
        for groups in traces.groups(
            self.store, traces.in_order(self.store, self.since, self.until, bare=wanted is None)
        ):
            chosen = (g for g in groups if wanted is None or any(trace.id in wanted for trace in g.traces))
            redactor_for(self.settings.privacy).clean(items := [item for group in chosen for item in group.items])
            yield from otlp_writer.lines(items)

    def source(self) -> Iterator[Run]:
        store = self.store
        if self.only is not None:
            chosen = iter(sorted(traces.named(store, self.only)))
        elif self.id_prefix:
            chosen = iter(traces.starting_with(store, self.id_prefix))
        else:
            chosen = traces.in_order(store, self.since, self.until)
        turns, redactor = Counter[str](), redactor_for(self.settings.privacy)  # The rules may be newer than the spans.
        done, total = 0, store.fact("runs") or 0
        self.reading.formats.add("whobroke store")
        for groups in traces.groups(store, chosen):
            self.progress("Rebuilding runs", done, total)
            for group in groups:
                done += 1
                redactor.clean(group.items)
                if (run := assemble(group.items, self.settings, self.detail)) is None:
                    self.reading.setup_traces += 1
                    continue
                if run.conversation and run.conversation not in turns and (self.since or self.id_prefix):
                    turns[run.conversation] = runs.earlier_turns(store, run.conversation, group.traces[0][:2])
                count_turn(run, turns)
                yield run
