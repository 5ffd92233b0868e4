"""Reads a bucket's objects into a store, each once. An object is noted as read only when its spans are on disk."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace

from whobroke.batch.workers import connected
from whobroke.ingest import buckets
from whobroke.ingest.entries import fetched
from whobroke.ingest.files import Progress
from whobroke.ingest.formats.source import Source
from whobroke.ingest.objects import in_share, read_object
from whobroke.live import on_cluster
from whobroke.live.following import failed
from whobroke.live.intake import Intake
from whobroke.live.pulling import FIRST_TIME
from whobroke.model.clock import DAY, HOUR
from whobroke.model.errors import InputError
from whobroke.model.places import Entry, Url
from whobroke.model.pulling import Pulled, SourceState
from whobroke.model.settings import Settings
from whobroke.model.telemetry import Telemetry
from whobroke.sources.client import Waiting
from whobroke.store import bucket_index
from whobroke.store.database import Store
from whobroke.store.origins import Origin
from whobroke.store.receiving import Added

_LATE: Final = 14 * DAY
"""How far back an object may be filed when it appears."""
_FEW: Final = 10_000
"""Up to so many objects, all those days are listed in every round. Past it, only once an hour."""
_AT_A_TIME: Final = 2**20


@dataclass
class BucketPuller:
    store: Store
    settings: Settings
    url: Url
    share: float
    following: bool
    waiting: Waiting

    def __post_init__(self) -> None:
        self._intake = Intake(self.store, self.settings.privacy, self.settings.file)
        self._origin = Origin.named(self.store, str(self.url).rstrip("/"), str(self.url))

    def round(self, since: int | None, *, anew: bool = False, progress: Progress = lambda *_: None) -> Pulled:
        """`anew` looks at every day since then. An object that is known is read again only if it has changed."""
        origin, now = self._origin, time.time_ns()
        standing, done = origin.standing(), Pulled(source=str(self.url))
        since = since or standing.since or now - FIRST_TIME
        filling = anew or not standing.reached or since < standing.since
        thorough = filling or origin.objects_read() < _FEW or now - standing.looked.get("late", 0) > HOUR
        if self.following:
            standing.trying_since, standing.tried = standing.trying_since or now, now
        origin.save(standing)
        low = since if filling else max(since, standing.reached - _LATE * thorough)
        listed = buckets.objects(self.url, max(1, low))
        unread = origin.unread({self._name(each): each.version for each in listed})
        entries = [each for each in listed if self._name(each) in unread]
        for count in self._index(entries, done) if self.settings.cluster else self._copy(entries, done):
            self.waiting.sleep(0)
            progress(f"Pulling ({done.spans:,} new spans)", count, len(entries))
            if self.following and (latest := time.time_ns()) - standing.tried > HOUR // 60:
                standing.tried, standing.trying_since = latest, latest if filling else standing.trying_since
                origin.save(standing)
        standing.looked |= {"late": now} if thorough else {}
        standing.since = min(since, standing.since or since)
        origin.save(replace(standing, reached=now, trying_since=0, problem=None, refused=False))
        origin.forget_objects(now - _LATE - DAY)
        return done

    def _name(self, entry: Entry) -> str:
        return ascii(entry.name.removeprefix(str(self.url).rstrip("/")))

    def _copy(self, entries: list[Entry], done: Pulled) -> Iterator[int]:
        """Stores the spans. It yields how many objects have been read."""
        items, size, read = list[Telemetry](), 0, list[Entry]()
        for count, (entry, data) in enumerate(fetched(entries), 1):
            yield count
            source = Source(entry.name, done.skipped)
            for more in read_object(entry, data, source):
                items += more
                if size + source.size > _AT_A_TIME:
                    self._take(items, read, done)
                    items, size, read = [], -source.size, []
            size += source.size
            read.append(entry)
        self._take(items, read, done)

    def _index(self, entries: list[Entry], done: Pulled) -> Iterator[int]:
        """Stores only where the spans are."""
        count, cluster = 0, self.settings.cluster
        if entries and cluster:
            with connected(cluster, self.settings) as workers:
                for found in on_cluster.indexed(workers, entries, self.share):
                    _count(bucket_index.add(self.store, found.objects, found.links, time.time_ns()), done)
                    self._take(found.loose, [entry for entry, _ in found.objects], done)
                    done.skipped.merge(found.skipped)
                    yield (count := count + len(found.objects))

    def _take(self, items: list[Telemetry], read: list[Entry], done: Pulled) -> None:
        source = Source(str(self.url), done.skipped)
        _count(self._intake.take(in_share(items, self.share), source, time.time_ns()), done)
        self._origin.note_read((self._name(each), each.version, buckets.written_by(each.name)) for each in read)

    def note_failure(self, error: InputError) -> SourceState:
        return failed(self._origin, error, refused=False)

    def leave(self) -> None:
        if self.following:
            self._origin.save(replace(self._origin.standing(), trying_since=0))

    def held(self) -> int:
        return self._origin.objects_read() or int(self.store.fact("spans") or 0)


def _count(added: Added, done: Pulled) -> None:
    done.spans, done.records = done.spans + added.spans, done.records + added.remarks
    done.already_there += added.repeated
