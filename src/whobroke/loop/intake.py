"""The one way into a store. Everything is redacted here, whoever brought it."""

import secrets
from collections.abc import Iterable

from msgspec.structs import replace

from whobroke.ingest.formats.source import Source
from whobroke.ingest.redaction import Redactor
from whobroke.ingest.shapes import Shaper
from whobroke.model.case import Gauge
from whobroke.model.change import Decision
from whobroke.model.errors import InputError
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.telemetry import Span, Telemetry
from whobroke.model.text import printable
from whobroke.store import receiving, reported
from whobroke.store.database import Store

_MAX_ID = 200
_TYPED = ("note", "reason", "override", "summary")


class Intake:
    def __init__(self, store: Store, privacy: PrivacySettings | None) -> None:
        """A store that has been given privacy settings is not written to by someone who merely forgot them."""
        self._store = store
        if privacy is None and store.fact("private"):
            remedy = "Give the same settings with --config. To go back to the defaults, write an empty [privacy] table."
            raise InputError(store.path, "was filled under [privacy] settings, and there are none here", remedy)
        chosen = privacy or PrivacySettings()
        self.redactor = Redactor(chosen)
        if store.fact("private") != (own := chosen != PrivacySettings()):
            with store.writing():
                store.note("private", own)
                store.note("salt", store.fact("salt") or secrets.token_bytes(32))
        self._shaper = None if chosen.content else Shaper(store.fact("salt"))

    def take(self, items: list[Telemetry], source: Source, now: int) -> receiving.Added:
        usable = [item for item in items if _usable(item)]
        for _ in range(len(items) - len(usable)):
            source.skip(f"an id has control characters, or more than {_MAX_ID} characters")
        self.redactor.clean(usable)
        if self._shaper:
            self._shaper.clean(usable)
        return receiving.add(self._store, usable, now)

    def decide(self, decisions: Iterable[Decision], known: int | None = None) -> int:
        """How many of them are new. `known` is the count of decisions that these rest on, if that matters."""
        cleaned = [
            replace(each, **{name: self.redactor.text(getattr(each, name)) for name in _TYPED if hasattr(each, name)})
            for each in decisions
        ]
        with self._store.writing():
            if known not in (None, self._store.fact("decided") or 0):
                raise InputError(self._store.path, "someone has decided something meanwhile", "Try again.")
            return sum([reported.add_decision(self._store, each) for each in cleaned])

    def gauge(self, gauges: list[Gauge]) -> None:
        with self._store.writing():
            reported.add_gauges(self._store, [g._replace(name=printable(self.redactor.text(g.name))) for g in gauges])


def _usable(item: Telemetry) -> bool:
    ids = item.trace_id + item.span_id
    if type(item) is Span and item.links:
        item.links = [link for link in item.links if link.isprintable() and len(link) <= _MAX_ID]
    return ids.isprintable() and len(ids) <= 2 * _MAX_ID
