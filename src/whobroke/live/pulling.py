"""Pulls another tool's history into a store page by page, so that it can stop anywhere and go on."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Final, Literal, NamedTuple

from msgspec.structs import replace

from whobroke.ingest.files import Progress
from whobroke.ingest.formats.source import Source
from whobroke.live.following import failed
from whobroke.live.intake import Intake
from whobroke.model.clock import DAY, HOUR, MINUTE, SECOND
from whobroke.model.errors import InputError
from whobroke.model.live_settings import SourceSettings
from whobroke.model.pulling import PULLED, Pulled, SourceState, Window
from whobroke.model.telemetry import Span, Telemetry
from whobroke.sources.client import RefusalError
from whobroke.sources.tool import Page, Tool
from whobroke.store import traces
from whobroke.store.database import Store
from whobroke.store.origins import Origin, forget

FIRST_TIME: Final = 14 * DAY
_MOST_WINDOWS: Final = 60


class Look(NamedTuple):
    """The tools find spans by their start, so one that is late or was updated shows only on looking back."""

    part: Literal["spans", "scores"]
    back: int
    rest: int
    """For each 200 spans in that time, how long to leave it before looking again. This bounds the load on the tool."""


LOOKS: Final = {
    "new spans": Look("spans", 2 * MINUTE, 0),
    "slow runs": Look("spans", 30 * MINUTE, MINUTE),
    "updated spans": Look("spans", DAY, 10 * MINUTE),
    "new scores": Look("scores", 30 * MINUTE, 0),
    "late scores": Look("scores", 14 * DAY, 10 * SECOND),
}


@dataclass
class Puller:
    store: Store
    intake: Intake
    tool: Tool
    chosen: SourceSettings
    following: bool = False

    def __post_init__(self) -> None:
        self._origin: Origin | None = None

    def round(self, since: int | None, *, anew: bool = False, progress: Progress = lambda *_: None) -> Pulled:
        """Finish what was interrupted, and fetch what is new. `anew` fetches all since then again."""
        tool = self.tool
        try:
            if self._origin is None:
                tool.connect()
                forget(self.store, tool.client.place)
                title = f"{tool.project!r} in {tool.client.place}"
                self._origin = Origin.named(self.store, f"{tool.client.place} {tool.project_id}", title)
                self._origin.save(replace(self._origin.standing(), title=title, link=tool.link, trying_since=0))
            return self._round(self._origin, since, anew, progress)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            cause = f"its answer is not in the form that its API describes ({type(error).__name__})"
            raise RefusalError(tool.client.place, cause, "Check the address, and the server's version.") from None

    def note_failure(self, error: InputError) -> SourceState:
        """Of a source that is followed. Before its project has been found, it goes by its server."""
        place = self.tool.client.place
        return failed(self._origin or Origin.named(self.store, place, place), error, isinstance(error, RefusalError))

    def leave(self) -> None:
        """It is no longer followed, and so cannot be behind."""
        if self.following:
            if self._origin:
                self._origin.save(replace(self._origin.standing(), trying_since=0))
            forget(self.store, self.tool.client.place)

    def held(self) -> int:
        """How many traces have come from this source."""
        return self._origin.counts()[0] if self._origin else 0

    def _round(self, origin: Origin, since: int | None, anew: bool, progress: Progress) -> Pulled:
        standing, now = origin.standing(), time.time_ns()
        done, filling = Pulled(source=standing.title), not standing.reached
        if self.following:
            standing.trying_since, standing.tried = standing.trying_since or now, now
        standing.todo += _plan(standing, origin, since, now, anew and not standing.todo)
        origin.save(standing)
        source, total, fresh = Source(self.tool.client.place, done.skipped), len(standing.todo), False
        while standing.todo:
            progress(f"Pulling ({done.spans:,} new spans)", total - len(standing.todo), total)
            window = standing.todo[0]
            try:
                page = self._page(window, source, origin)
            except RefusalError as error:
                if fresh or not window.cursor or error.status not in (400, 410, 422):
                    raise
                window.cursor, fresh = None, True  # The one that was stored may have expired.
                continue
            added = self.intake.take(page.items, source, time.time_ns())
            done.spans, done.records = done.spans + added.spans, done.records + added.remarks
            done.already_there += added.repeated
            if page.next and page.next == window.cursor:
                raise RefusalError(source.name, "it gives the same page again and again", "Check any proxy in front.")
            window.cursor, fresh = page.next, True
            if not page.next:
                del standing.todo[0]
            if self.following:
                standing.tried = time.time_ns()
                standing.trying_since = standing.tried if filling else standing.trying_since
            origin.save(standing, page.ids)
        origin.save(replace(standing, reached=now, trying_since=0, problem=None, refused=False))
        return done

    def _page(self, window: Window, source: Source, origin: Origin) -> Page:
        if window.part == "scores":
            return self.tool.scores(window, source, origin)
        page = self.tool.spans(window, source)
        if window.part == "lead-in":
            known = {
                trace.id for trace in traces.named(self.store, {item.trace_id for item in page.items}) if trace.spans
            }
            page = page._replace(items=[item for item in page.items if item.trace_id in known])
        self._mark(page.items)
        return page

    def _mark(self, items: list[Telemetry]) -> None:
        """Equal resources become one object, which the store then writes once."""
        given = {"service.name": self.chosen.service, "deployment.environment.name": self.chosen.environment}
        lacking, shared = {key: value for key, value in given.items() if value}, dict[str, dict[str, object]]()
        for span in items:
            if type(span) is Span:
                span.attributes[PULLED] = self.chosen.tool
                span.resource = shared.setdefault(repr(span.resource), lacking | span.resource)


def _plan(standing: SourceState, origin: Origin, since: int | None, now: int, anew: bool) -> list[Window]:
    """Also notes in `standing` what has now been planned. Spans come first, so that scores find their traces."""
    since = since or standing.since or now - FIRST_TIME
    earlier, ranges = [], []
    if anew or not standing.since:
        lows = {"spans": since, "scores": since}
    else:
        lows = {"spans": now, "scores": now}
        if since < standing.since:
            ranges = [Window("spans", since, standing.since), Window("scores", since, now)]
    if not standing.since or since < standing.since:
        earlier, standing.since = [Window("lead-in", max(0, since - HOUR), since)], since
    for name, look in LOOKS.items():
        last = standing.looked.get(name, now)
        low = max(standing.since, last - look.back)
        if lows[look.part] <= low or now - last >= min(look.back, origin.counts(low)[1] // 200 * look.rest):
            lows[look.part], standing.looked[name] = min(low, lows[look.part]), now
    ranges += [Window("spans", lows["spans"], now), Window("scores", lows["scores"], now)]
    spans, scores = ([part for each in ranges if each.part == kind for part in _split(each)] for kind in lows)
    return [*spans, *earlier, *scores]


def _split(window: Window) -> Iterator[Window]:
    """Short windows keep pages by number quick and rate limits mild, and show progress."""
    step = max(DAY, (window.high - window.low) // _MOST_WINDOWS)
    edges = [*range(window.low, window.high - step // 10, step)] or [window.low]
    return (Window(window.part, low, high) for low, high in pairwise([*edges, window.high]) if low < high)
