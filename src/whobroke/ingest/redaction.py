"""Takes secrets out of telemetry, by key and by pattern, before it is written anywhere."""

import json
import re
from functools import lru_cache
from typing import Any, Final

import re2

from whobroke.model.errors import InputError
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.packing import pack
from whobroke.model.telemetry import Attributes, Event, Span, Telemetry

MARKER: Final = "[redacted]"
_MAX_DEPTH: Final = 64
_AT_A_TIME: Final = 128
_KEYS: Final = (
    *("password", "passwd", "passphrase", "secret", "credential", "credentials", "authorization", "cookie", "token"),
    *(f"{kind} key" for kind in ("api", "access", "secret", "private", "signing", "subscription")),
)
_NO_SECRET: Final = re.compile(r"(?:^|[\W_])(?:first|last|next|per|page|stop|[be]os|pad|input|output)[\W_]token$", re.I)
_TOKENS: Final = (
    r"(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|hf_|gsk_|lsv2_|npm_|xai-|pypi-|whsec_|xox[a-z]-|AIza)[\w-]{16,}"
    r"|(?:AKIA|ASIA)[0-9A-Z]{16}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|hooks\.slack\.com/[\w/]{12,}"
)
_ONLY_WORDS: Final = re.compile(rb"(?:[a-z]{1,14}[-_])+[a-z]{1,14}")
_WORD_START: Final = r"(?:^|[^a-zA-Z]|\\[nrt]|%[0-9A-F]{2})"
_PACKED_START: Final = r"(?s:\xd9.|\xda..|\xdb....)"
"""What MessagePack writes before a string. Its length may happen to be a letter."""
# In each, the group is the secret.
_PATTERNS: Final = (
    rf"{_WORD_START}({_TOKENS})",
    r"(-----BEGIN[A-Z ]* PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END[A-Z ]*-----|\z))",
    r"(?i:bearer) +([\w.~+/-]{20,}=*|[\w.~+/-]{6,}\d[\w.~+/-]*=*)",
    r"://[^\s/:@\"]*:([^\s/@\"]+)@",
)
_VALUE: Final = (
    r'\\+"(?:[^"\\]|\\+[^"\\])+|"(?:[^"\\]|\\.)+|\\*\'(?:[^\'\\]|\\[^\'])+|\[[^\]]+\]|\{[^}]+\}'
    r"|(?i:(?:bearer|basic|token|digest) +)?[^\s\"'\\,;&{}\[\]()]+(?:; ?[\w-]+=[^\s\"'\\,;]*)*"
)
_ESCAPED: Final = r"\\u00[2-7]|\\/"
"""An ASCII letter or sign that JSON has escaped, behind which a secret would not be seen."""


class Redactor:
    def __init__(self, settings: PrivacySettings) -> None:
        common = settings.common_secrets
        words = "|".join(_spellings(key) for key in (*_KEYS * common, *settings.keys))
        key = re.compile(rf"(?:^|[\W_])(?:{words or '(?!)'})$", re.IGNORECASE)
        kept = {name.lower() for name in settings.keep_keys}

        @lru_cache(maxsize=4096)
        def is_secret(name: str) -> bool:
            parted = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name[-200:].strip())
            return bool(key.search(parted) or key.search(name[-200:])) and not (
                name.lower() in kept or _NO_SECRET.search(parted)
            )

        self._is_secret = is_secret
        self._own = [compiled(pattern) for pattern in settings.patterns]
        self._common = [compiled(pattern) for pattern in _PATTERNS * common]
        self._pair = compiled(rf"""([\w.-]*(?i:{words}))\\*["']?[ \t]*[:=][ \t]*({_VALUE})""") if words else None
        self._look_at_all = bool(settings.patterns) or not words.isascii()
        signs = [rf"(?i:{words})(?:[^a-z_]|$)", _ESCAPED] if words else []
        signs += [*_PATTERNS, f"{_PACKED_START}(?:{_TOKENS})"] * common
        options = re2.Options()
        options.encoding, options.never_capture, options.max_mem = re2.Options.Encoding.LATIN1, True, 64 << 20
        self._signs = re2.compile("|".join(signs).encode(), options) if signs else None

    def clean(self, items: list[Telemetry]) -> None:
        """Most batches hold no secret, and one pass over their bytes shows that."""
        resources = {id(item.resource): item.resource for item in items if type(item) is Span}
        cleaned = {key: self._attributes(resource, 0) for key, resource in resources.items()}
        parts: list[object] = []
        for item in items:
            if isinstance(item, Span):
                item.resource = cleaned[id(item.resource)]
                parts.append((item.name, item.scope, item.error, item.attributes, item.events))
            else:
                parts.append(item.event)
        for at in range(0, len(items), _AT_A_TIME):
            if self._suspect(some := parts[at : at + _AT_A_TIME]):
                for item, part in zip(items[at : at + _AT_A_TIME], some, strict=True):
                    if self._suspect(part):
                        self._item(item)

    def _suspect(self, value: object) -> bool:
        """Never false for a secret. A user's pattern may be anchored, so it has to see each string alone."""
        return self._look_at_all or bool(self._signs and self._signs.search(pack((value, 0))))

    def _item(self, item: Telemetry) -> None:
        if isinstance(item, Span):
            item.name, item.scope, item.error = self.text(item.name), self.text(item.scope), self._value(item.error, 0)
            item.attributes = self._attributes(item.attributes, 0)
            item.events = [self._event(event) for event in item.events]
        else:
            item.event = self._event(item.event)

    def _event(self, event: Event) -> Event:
        return Event(self.text(event.name), event.time, self._attributes(event.attributes, 0))

    def _attributes(self, attributes: Attributes, depth: int) -> Attributes:
        named = attributes.get("name", attributes.get("key"))  # Headers often come as a list of such pairs.
        hidden = "value" if type(named) is str and self._is_secret(named) else None
        return {
            self._plain(key): MARKER
            if value and value is not True and (key == hidden or self._is_secret(key))
            else self._value(value, depth + 1)
            for key, value in attributes.items()
        }

    def _value(self, value: Any, depth: int) -> Any:
        if type(value) is str:
            return self.text(value, depth)
        if isinstance(value, dict | list) and depth > _MAX_DEPTH:
            return MARKER
        if isinstance(value, dict):
            return self._attributes(value, depth)
        if isinstance(value, list):
            return [self._value(item, depth + 1) for item in value]
        if self._own and type(value) is int and any(pattern.search(str(value)) for pattern in self._own):
            return MARKER
        return value

    def text(self, text: str, depth: int = 0) -> str:
        """JSON stays JSON, and is left as it was written unless it holds a secret."""
        if text.lstrip()[:1] in ("{", "[", '"') and self._suspect(text):
            repeated = []

            def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
                repeated.append(len(found := dict(pairs)) < len(pairs))
                return found

            try:
                data = json.loads(text, object_pairs_hook=as_object)
            except (ValueError, RecursionError):
                return self._plain(text)
            cleaned = self._value(data, depth + 1)
            return text if cleaned == data and not any(repeated) else json.dumps(cleaned, ensure_ascii=False)
        return self._plain(text)

    def _plain(self, text: str) -> str:
        raw = text.encode(errors="replace")
        found = [match.span() for pattern in self._own for match in pattern.finditer(raw)]
        if self._signs and (self._look_at_all or self._signs.search(raw)):
            found += [
                match.span(1)
                for pattern in self._common
                for match in pattern.finditer(raw)
                if not _ONLY_WORDS.fullmatch(match[1]) or pattern is not self._common[0]
            ]
            for match in self._pair.finditer(raw) if self._pair else ():
                if self._is_secret(match[1].decode()):
                    found.append((match.end(2) - len(match[2].lstrip(b"\\\"'")), match.end(2)))
        pieces, done = [], 0
        for start, end in sorted(span for span in found if span[0] < span[1]):
            if start >= done:
                pieces += [raw[done:start], MARKER.encode()]
            done = max(done, end)
        return b"".join([*pieces, raw[done:]]).decode(errors="replace") if pieces else text


def _spellings(key: str) -> str:
    """One pattern for `api_key`, `API-Key` and `apiKey`."""
    return "[-_. ]?".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", key)))


def compiled(pattern: str, table: str = "privacy") -> Any:
    """RE2 is linear on any pattern and any text."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        remedy = "Patterns are RE2's, which has no look-around or back-references."
        raise InputError(f"[{table}] in the settings", "one of the patterns cannot be read", remedy) from None
