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
_KEYS: Final = (
    *("password", "passwd", "passphrase", "secret", "credential", "credentials", "authorization", "cookie"),
    *(f"{kind} key" for kind in ("api", "access", "secret", "private", "signing", "subscription")),
    *(f"{kind} token" for kind in ("api", "access", "auth", "bearer", "bot", "id", "refresh", "security", "session")),
)
_TOKENS: Final = (
    r"[sr]k[-_](?:[a-z]+[-_])*[A-Za-z0-9][\w-]{19,}",
    r"(?:AKIA|ASIA)[0-9A-Z]{16}",
    r"(?:gh[pousr]_|github_pat_|glpat-|hf_|gsk_|lsv2_|npm_|xai-|pypi-|whsec_)[\w-]{20,}",
    r"xox[a-z]-[\w-]{10,}",
    r"AIza[\w-]{35}",
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    r"hooks\.slack\.com/[\w/]{12,}",
)
# Each is what stays, and then the secret.
_PATTERNS: Final = (
    (r"(?:\b|_|\\[nrt]|%[0-9A-F]{2})", "|".join(_TOKENS)),
    ("", r"-----BEGIN[A-Z ]* PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END[A-Z ]*-----|\z)"),
    ("(?i:bearer) +", r"[\w.~+/-]{20,}=*|[\w.~+/-]{6,}\d[\w.~+/-]*=*"),
    (r"://[^\s/:@\"]*:", r"[^\s/@\"]+@"),
)
_VALUE: Final = (
    r'\\+"(?:[^"\\]|\\+[^"\\])+|"(?:[^"\\]|\\.)+|\\*\'(?:[^\'\\]|\\[^\'])+'
    r"|(?i:(?:bearer|basic|token|digest) +)?[^\s\"'\\,;&{}\[\]()]+(?:; ?[\w-]+=[^\s\"'\\,;]*)*"
)
# An ASCII letter or sign that JSON has escaped, behind which a secret would not be seen.
_ESCAPED: Final = r"\\u00[2-7]|\\/"


class Redactor:
    def __init__(self, settings: PrivacySettings) -> None:
        names = [_spellings(key) for key in (*(_KEYS if settings.common_secrets else ()), *settings.keys)]
        common = _PATTERNS if settings.common_secrets else ()
        alone = r"|(?:^|\.)token" if settings.common_secrets else ""
        key = re.compile(rf"(?:(?:^|[\W_])(?:{'|'.join(names) or '(?!)'}){alone})$", re.IGNORECASE)
        kept = {name.lower() for name in settings.keep_keys}

        @lru_cache(maxsize=4096)
        def is_secret(name: str) -> bool:
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name[-200:].strip())
            return name.lower() not in kept and bool(key.search(words) or key.search(name[-200:]))

        self._is_secret = is_secret
        self._own = [_compiled(pattern) for pattern in settings.patterns]
        self._common = [_compiled(f"{before}({secret})") for before, secret in common]
        words = "|".join([*names, *["token"] * settings.common_secrets])
        self._pair = _compiled(rf"""([\w.-]*(?i:{words}))\\*["']? ?[:=] ?({_VALUE})""") if words else None
        self._own_only = bool(settings.patterns) or not words.isascii()
        signs = [rf"(?i:{words})[^a-z_]", _ESCAPED] if words else []
        signs += [secret if before.endswith(")") else f"{before}(?:{secret})" for before, secret in common]
        options = re2.Options()
        options.encoding, options.max_mem = re2.Options.Encoding.LATIN1, 64 << 20
        self._signs = re2.compile("|".join(signs).encode(), options) if signs else None

    def clean(self, items: list[Telemetry]) -> None:
        """Most batches hold no secret, and one pass over their bytes shows that."""
        resources = {id(item.resource): item.resource for item in items if type(item) is Span}
        cleaned = {key: self._attributes(resource, 0) for key, resource in resources.items()}
        parts: list[object] = []
        for item in items:
            if isinstance(item, Span):
                item.resource = cleaned[id(item.resource)]
                parts.append((item.name, item.scope, item.error, item.attributes, item.events, 0))
            else:
                parts.append((item.event, 0))
        for at in range(0, len(items), 32):
            if self._suspect(parts[at : at + 32]):
                for item, part in zip(items[at : at + 32], parts[at : at + 32], strict=True):
                    if self._suspect(part):
                        self._item(item)

    def _suspect(self, value: object) -> bool:
        """Never false for a secret. A user's pattern may be anchored, so it has to see each string alone."""
        return self._own_only or bool(self._signs and self._signs.search(pack((value, 0))))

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
            try:
                data = json.loads(text)
            except (ValueError, RecursionError):
                return self._plain(text)
            cleaned = self._value(data, depth + 1)
            return text if cleaned == data else json.dumps(cleaned, ensure_ascii=False)
        return self._plain(text)

    def _plain(self, text: str) -> str:
        raw = text.encode(errors="replace")
        found = [match.span() for pattern in self._own for match in pattern.finditer(raw)]
        if self._signs and (self._signs.search(raw) or not raw.isascii()):
            found += [match.span(1) for pattern in self._common for match in pattern.finditer(raw)]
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


def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        remedy = "Patterns are RE2's, which has no look-around or back-references. See docs/privacy.md."
        raise InputError("[privacy] in the settings", "one of the patterns cannot be read", remedy) from None
