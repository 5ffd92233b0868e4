"""Redacts everything that goes into a store. There is no other way in."""

import secrets
from collections.abc import Iterable

from whobroke.batch.decisions import cleaned_decision
from whobroke.ingest.formats.source import Source
from whobroke.ingest.objects import storable
from whobroke.ingest.privacy import CurrentPrivacy, cleaned, redactor_for
from whobroke.model.change import Decision
from whobroke.model.errors import InputError
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.problem import Gauge
from whobroke.model.telemetry import Telemetry
from whobroke.model.text import printable
from whobroke.store import receiving, reported
from whobroke.store.database import Store


class Intake:
    def __init__(self, store: Store, privacy: PrivacySettings | None, file: str | None = None) -> None:
        """With the settings' `file`, later edits to its [privacy] table are followed."""
        self._store, self._current = store, CurrentPrivacy(privacy, file)
        receiving.refuse_forgotten_privacy(store, privacy)
        redactor_for(privacy)
        self._privacy()

    def _privacy(self) -> PrivacySettings | None:
        """As it stands now. The store keeps a note of whether it has had settings of its own."""
        privacy, store = self._current.get(), self._store
        if privacy is not None and store.fact("private") != (own := privacy != PrivacySettings()):
            with store.writing():
                store.note("private", own)
                store.note("salt", store.fact("salt") or secrets.token_bytes(32))
        return privacy

    def take(self, items: list[Telemetry], source: Source, now: int) -> receiving.Added:
        salt = self._store.fact("salt") if (privacy := self._privacy()) else b""
        return receiving.add(self._store, cleaned(storable(items, source), privacy, salt), now)

    def decide(self, decisions: Iterable[Decision], known: int | None = None) -> int:
        """How many of them are new. `known` is the count of decisions that these rest on, if that matters."""
        redactor = redactor_for(self._privacy())
        redacted = [cleaned_decision(each, redactor.text) for each in decisions]
        with self._store.writing():
            if known not in (None, self._store.fact("decided") or 0):
                raise InputError(self._store.path, "someone has decided something meanwhile", "Try again.")
            return sum([reported.add_decision(self._store, each) for each in redacted])

    def gauge(self, gauges: list[Gauge]) -> None:
        redact = redactor_for(self._privacy()).text
        with self._store.writing():
            reported.add_gauges(self._store, [each._replace(name=printable(redact(each.name))) for each in gauges])
