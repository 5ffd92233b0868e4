"""Applies the privacy settings to telemetry as it comes in, and to text as it leaves."""

import json
import logging
from functools import lru_cache
from pathlib import Path

import msgspec

from whobroke.ingest.contacts import data_without_contacts, may_hold_contacts, without_contacts
from whobroke.ingest.redaction import Redactor
from whobroke.model.errors import InputError
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.settings import Settings, load_settings
from whobroke.model.telemetry import Telemetry


def redactor_for(privacy: PrivacySettings | None) -> Redactor:
    return _redactor(msgspec.msgpack.encode(privacy or PrivacySettings()))


@lru_cache(maxsize=8)
def _redactor(packed: bytes) -> Redactor:
    return Redactor(msgspec.msgpack.decode(packed, type=PrivacySettings))


def cleaned(items: list[Telemetry], privacy: PrivacySettings | None, salt: bytes = b"") -> list[Telemetry]:
    """The items, changed in place. `salt` keys the digests that stand for content when none is to be kept."""
    redactor_for(privacy).clean(items)
    if privacy and not privacy.content:
        from whobroke.ingest.shapes import Shaper

        Shaper(salt).clean(items)
    return items


class CurrentPrivacy:
    """The [privacy] table as it stands in the settings file now, so that an edit needs no restart."""

    def __init__(self, privacy: PrivacySettings | None, file: str | None) -> None:
        self._privacy, self._file = privacy, Path(file) if file else None
        self._stamp = self._read_stamp()

    def get(self) -> PrivacySettings | None:
        """A file that is broken or has lost its table changes nothing, since the defaults may keep more."""
        if (stamp := self._read_stamp()) != self._stamp:
            self._stamp, log = stamp, logging.getLogger("whobroke")
            try:
                edited = load_settings(self._file).privacy if stamp else None
                redactor_for(edited)
            except InputError as error:
                log.error("%s: %s. The [privacy] settings from before still apply.", error.place, error.cause)
            else:
                if edited and edited != self._privacy:
                    self._privacy = edited
                    log.info("the [privacy] settings in %s have changed, and apply from now on", self._file)
        return self._privacy

    def _read_stamp(self) -> tuple[int, int] | None:
        try:
            found = self._file.stat() if self._file else None
        except OSError:
            return None
        return found and (found.st_mtime_ns, found.st_size)


_in_force = CurrentPrivacy(None, None)


def use_settings(path: Path | None) -> Settings:
    """Load the settings, and have `outgoing` follow them in all of this process. Until then it follows the defaults."""
    return use(load_settings(path))


def use(settings: Settings) -> Settings:
    global _in_force
    redactor_for(settings.privacy)  # A pattern that cannot be read is refused here, while the defaults still apply.
    _in_force = CurrentPrivacy(settings.privacy, settings.file)
    return settings


def in_force() -> PrivacySettings | None:
    return _in_force.get()


def without_secrets(text: str) -> str:
    """Text as it may be kept, or shown on the service's own pages."""
    return redactor_for(_in_force.get()).text(text)


def outgoing(text: str) -> str:
    """Text as it may be printed, logged or sent: with no secret, and by default no contact details."""
    privacy = _in_force.get()
    text = redactor_for(privacy).text(text)
    return text if privacy and not privacy.hide_contacts else without_contacts(text)


def outgoing_json(encoded: bytes) -> bytes:
    """The same for a JSON document, which stays one."""
    privacy = _in_force.get()
    redactor, hiding = redactor_for(privacy), not privacy or privacy.hide_contacts
    if not (redactor.is_suspect(encoded) or (hiding and may_hold_contacts(encoded))):
        return encoded
    data = redactor.data(json.loads(encoded))
    return json.dumps(data_without_contacts(data) if hiding else data).encode()
