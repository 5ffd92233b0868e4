"""Keeps pulling from a source, and keeps a record of how that goes."""

import logging
import time
from typing import Final, Protocol

from whobroke.ingest.files import Progress
from whobroke.model.clock import HOUR, iso
from whobroke.model.errors import InputError
from whobroke.model.problem import Problem
from whobroke.model.pulling import Pulled, SourceState
from whobroke.model.text import plural, printable
from whobroke.store import origins
from whobroke.store.database import Store, StoreUnavailableError

_log: Final = logging.getLogger("whobroke")


class Followed(Protocol):
    def round(self, since: int | None, *, anew: bool = ..., progress: Progress = ...) -> Pulled: ...

    def note_failure(self, error: InputError) -> SourceState: ...

    def leave(self) -> None: ...

    def held(self) -> int: ...


def follow_once(source: Followed, since: int | None) -> None:
    """A failure is logged and noted, and the next round takes up what is left."""
    try:
        done = source.round(since)
    except StoreUnavailableError:
        raise
    except InputError as error:
        behind = source.note_failure(error).is_behind(time.time_ns())
        _log.error("%s%s", printable(f"{error.place}: {error.cause}. {error.remedy}"), " It is behind." * behind)
        return
    if done.spans or done.records:
        _log.info(
            "%s",
            printable(f"{plural(done.spans, 'span')} and {plural(done.records, 'other record')} from {done.source}"),
        )
    if done.skipped.count:
        _log.warning("skipped %s: %s", plural(done.skipped.count, "record"), printable(done.skipped.examples[0]))


def failed(origin: origins.Origin, error: InputError, refused: bool) -> SourceState:
    standing, now = origin.standing(), time.time_ns()
    lately = standing.trying_since and now - standing.tried < 2 * HOUR
    standing.trying_since, standing.tried = standing.trying_since if lately else now, now
    standing.problem, standing.refused = f"{error.cause}. {error.remedy}", refused
    origin.save(standing)
    return standing


def sources_behind(store: Store, now: int) -> list[Problem]:
    return [
        Problem(
            kind="source_behind",
            key=f"source {each.title}",
            title=f"Pulling from {each.title} is behind, so new runs go unseen",
            evidence=[
                f"it was last up to date at {iso(each.reached)}" if each.reached else "it has never been up to date",
                each.problem or "It answers, but more slowly than its traces arrive. Send them over OTLP as well.",
            ],
            pages=True,
        )
        for each in origins.standings(store)
        if each.is_behind(now)
    ]
