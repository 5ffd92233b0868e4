"""Takes secrets and card data out of telemetry, by key and by pattern, before anything else reads it."""

import hashlib
import json
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, Final

import re2

from whobroke.ingest import secret_patterns as known
from whobroke.model.errors import InputError
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.packing import pack
from whobroke.model.telemetry import Attributes, Event, Span, Telemetry

MARKER: Final = "[redacted]"
_MAX_DEPTH: Final = 64
_AT_A_TIME: Final = 128
_LONG, _REMEMBERED = 1000, 100_000
_NEXT_MESSAGE: Final = '{"role"'

_NO_SECRET: Final = re.compile(
    r"(?:^|[\W_])(?:first|last|next|per|page|stop|[be]os|pad|input|output)[\W_]token$|^(?-i:(?:OLD)?PWD)$", re.I
)
_ONLY_WORDS: Final = re.compile(rb"(?:[a-z]{1,14}[-_.])+[a-z]{1,14}")
_STANDS_FOR_A_VALUE: Final = re.compile(
    rb"is|are|was|has|must|needs|cannot|missing|required|invalid|expired|None|null|"
    rb"\.\.\.|\xe2\x80\xa6|\$\{?[A-Z_]+\}?\.?|os\.environ|os\.getenv|\[\w+ [a-z]{4}\]"
)
_RANDOM: Final = re.compile(rb"(?=.*\d)(?=.*[A-Za-z]).+")
_OPENING_QUOTE: Final = re.compile(rb"(?:(?:SecretStr\(|[bu])?\\*[\"'])?")
_CARD_NUMBER: Final = re.compile(rf"(?:(?<=\\[nrt])|(?<![\w-])(?<!\d\.)){known.CARD_NUMBER}(?![\w-]|\.\d)".encode())
_CARD_ISSUERS: Final = re.compile(known.CARD_ISSUERS)
_CODE_AFTER_CARD: Final = re.compile(known.CODE_AFTER_CARD.encode())

_PACKED_START: Final = r"(?s:\xd9.|\xda..|\xdb....)"
"""What MessagePack writes before a string. Its length may happen to be a letter."""
_PACKED_LONG_NUMBER: Final = r"\xcf\x00(?:[\x01-\x18]|\x00[\x03\x04\x1b-\xff])"
"""What it writes for a whole number as long as a card's. Times in nanoseconds and milliseconds are not among them."""
_ESCAPED: Final = r"\\u00[2-7]|\\/"
"""An ASCII letter or sign that JSON has escaped, behind which a secret would not be seen."""

Replacement = tuple[int, int, str]
"""The start and end of some bytes, and what stands in their place."""


def placeholder(kind: str, value: str) -> str:
    """Equal values get the same one. Its four letters are too few to find the value again by trying."""
    digest = hashlib.blake2b(value.encode(errors="replace"), digest_size=4).digest()
    return f"[{kind} {''.join(chr(97 + byte % 26) for byte in digest)}]"


class Redactor:
    def __init__(self, settings: PrivacySettings) -> None:
        self._common = common = settings.common_secrets
        self._words = "|".join(map(_spellings, (*known.SECRET_KEYS * common, *known.CARD_KEYS, *settings.keys)))
        key = re.compile(rf"(?:^|[\W_]|^pg)(?:{self._words})$", re.IGNORECASE)
        kept = {name.lower() for name in settings.keep_keys}

        @lru_cache(maxsize=4096)
        def is_secret(name: str) -> bool:
            name = name[-200:].strip().lstrip("-")
            parted = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)
            return bool(key.search(parted) or key.search(name)) and not (
                name.lower() in kept or _NO_SECRET.search(parted)
            )

        self.is_secret, self._harmless = is_secret, set[int]()
        self._own = [compiled(pattern) for pattern in settings.patterns]
        self._look_at_all = bool(settings.patterns) or not self._words.isascii()
        signs = [rf"(?i:{self._words})(?:[^a-z_]|$)", _ESCAPED, _PACKED_LONG_NUMBER]
        signs += [rf"(?:^|[^\d.]|\D\.|{_PACKED_START}){known.CARD_NUMBER}(?:\D|$)"]
        signs += [known.BY_PREFIX, *known.BY_FORM, f"{_PACKED_START}(?:{known.PREFIXED})"] * common
        options = re2.Options()
        options.encoding, options.never_capture, options.max_mem = re2.Options.Encoding.LATIN1, True, 64 << 20
        self._signs = re2.compile("|".join(signs).encode(), options)

    @cached_property
    def _patterns(self) -> tuple[list[Any], Any]:
        """Each pattern, and all as one set that says in a single pass which are worth a search. Few texts need them."""
        sources = [*known.after_key(self._words), known.in_a_sentence(self._words), known.SECURITY_CODE]
        sources += [known.BY_PREFIX, *known.BY_FORM] * self._common
        options = re2.Options()
        options.max_mem = 64 << 20
        together = re2.Set.SearchSet(options)
        for source in (*sources, known.CARD_NUMBER.replace(r"\xc2", "")):
            together.Add(source)
        together.Compile()
        return [(source, compiled(source)) for source in sources], together

    def clean(self, items: list[Telemetry]) -> None:
        """Most batches hold no secret, and one pass over their bytes shows that."""
        for at in range(0, len(items), _AT_A_TIME):
            some = items[at : at + _AT_A_TIME]
            resources = {id(item.resource): item.resource for item in some if type(item) is Span}
            parts = [
                (item.name, item.scope, item.error, self._unseen(item.attributes), item.events)
                if type(item) is Span
                else item.event  # type: ignore[union-attr]
                for item in some
            ]
            if self.is_suspect((parts, list(resources.values()))):
                cleaned = {key: self._attributes(resource, 0) for key, resource in resources.items()}
                for item, part in zip(some, parts, strict=True):
                    if isinstance(item, Span):
                        item.resource = cleaned[id(item.resource)]
                    if self.is_suspect(part):
                        self._item(item)

    def _unseen(self, attributes: Attributes) -> Attributes:
        """Without the long texts that hold no sign of a secret. Each call to a model repeats most of the last one's."""
        long = [key for key, value in attributes.items() if type(value) is str and len(value) > _LONG]
        return attributes | {key: "…" for key in long if self._is_harmless(attributes[key])} if long else attributes

    def _is_harmless(self, text: str) -> bool:
        """A message is searched only once. Just its hash is remembered, so that erased text does not stay here."""
        if len(self._harmless) > _REMEMBERED:
            self._harmless.clear()
        for message in text.split(_NEXT_MESSAGE) if text[0] == "[" else (text,):
            if hash(message) not in self._harmless:
                if self.is_suspect(message):
                    return False
                self._harmless.add(hash(message))
        return True

    def is_suspect(self, value: object) -> bool:
        """Never false for a secret. A user's pattern may be anchored, so it has to see each string alone."""
        return self._look_at_all or bool(self._signs.search(pack((value, 0))))

    def _item(self, item: Telemetry) -> None:
        if isinstance(item, Span):
            item.name, item.scope, item.error = self.text(item.name), self.text(item.scope), self.data(item.error)
            item.attributes = self._attributes(item.attributes, 0)
            item.events = [self._event(event) for event in item.events]
        else:
            item.event = self._event(item.event)

    def _event(self, event: Event) -> Event:
        return Event(self.text(event.name), event.time, self._attributes(event.attributes, 0))

    def _attributes(self, attributes: Attributes, depth: int) -> Attributes:
        named = attributes.get("name", attributes.get("key"))  # Headers often come as a list of such pairs.
        hidden = "value" if type(named) is str and self.is_secret(named) else None
        if not self.is_suspect(attributes):
            return attributes
        return {
            self._plain(key): MARKER
            if value and value is not True and (key == hidden or self.is_secret(key))
            else self.data(value, depth + 1)
            for key, value in attributes.items()
        }

    def data(self, value: Any, depth: int = 0) -> Any:
        """A value as JSON would decode it."""
        if type(value) is str:
            return self.text(value, depth)
        if isinstance(value, dict | list) and depth > _MAX_DEPTH:
            return MARKER
        if isinstance(value, dict):
            return self._attributes(value, depth)
        if isinstance(value, list):
            return [
                MARKER if at and self._names_the_next(value, at - 1) else self.data(item, depth + 1)
                for at, item in enumerate(value)
            ]
        if type(value) is int and (self._own or value > 10**12) and (text := self._plain(str(value))) != str(value):
            return text
        return value

    def _names_the_next(self, items: list[Any], at: int) -> bool:
        """As in a header's pair, `["x-api-key", "…"]`, or among a command's arguments, `["--password", "…"]`."""
        name = items[at]
        if type(name) is not str or len(name) > 80 or type(items[at + 1]) is not str or not self.is_secret(name):
            return False
        return name.startswith("--") or (len(items) == 2 and not (items[1].isalpha() and items[1].islower()))

    def text(self, text: str, depth: int = 0) -> str:
        """JSON stays JSON, and is left as it was written unless it holds a secret."""
        if text.lstrip()[:1] in ("{", "[", '"') and self.is_suspect(text):
            repeated = []

            def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
                repeated.append(len(found := dict(pairs)) < len(pairs))
                return found

            try:
                data = json.loads(text, object_pairs_hook=as_object)
            except (ValueError, RecursionError):
                return self._plain(text)
            cleaned = self.data(data, depth + 1)
            return text if cleaned == data and not any(repeated) else json.dumps(cleaned, ensure_ascii=False)
        return self._plain(text)

    def _plain(self, text: str) -> str:
        raw = text.encode(errors="replace")
        found: list[Replacement] = [
            (match.start(), match.end(), MARKER) for pattern in self._own for match in pattern.finditer(raw)
        ]
        if self._look_at_all or self._signs.search(raw):
            found += self._found_in(raw)
        pieces, done = [], 0
        for start, end, marker in sorted(found, key=lambda each: (each[0], each[2] != MARKER)):
            if end > start >= done:
                pieces += [raw[done:start], marker.encode()]
            done = max(done, end) if end > start else done
        return b"".join([*pieces, raw[done:]]).decode(errors="replace") if pieces else text

    def _found_in(self, raw: bytes) -> Iterator[Replacement]:
        patterns, together = self._patterns
        for number in together.Match(raw) or ():
            if number == len(patterns):
                yield from _cards(raw)
                continue
            source, pattern = patterns[number]
            for match in pattern.finditer(raw):
                start, end = match.span(pattern.groups)
                start += len(quote[0]) if (quote := _OPENING_QUOTE.match(raw, start, end)) else 0
                if not _STANDS_FOR_A_VALUE.fullmatch(raw, start, end) and self._counts(source, match):
                    yield start, end, MARKER

    def _counts(self, source: str, match: Any) -> bool:
        """Whether a match is a secret, and not ordinary words that have the same form."""
        if source == known.BY_PREFIX:
            return not _ONLY_WORDS.fullmatch(match[1])
        if match.re.groups == 1:
            return True
        key, value = match[1].decode(), match[2]
        if source == known.in_a_sentence(self._words):
            return (
                self.is_secret(key)
                and bool(_RANDOM.match(value))
                and len(value) >= (6 if "pass" in key.lower() else 16)
            )
        return self.is_secret(key)


def _cards(raw: bytes) -> Iterator[Replacement]:
    at = 0
    while match := _CARD_NUMBER.search(raw, at):
        digits = re.sub(rb"\D", b"", match[0]).decode()
        doubled = sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits)))
        if is_card := not doubled % 10 and _CARD_ISSUERS.fullmatch(digits):  # Luhn's check.
            yield *match.span(), placeholder("card", digits)
            if code := _CODE_AFTER_CARD.match(raw, match.end()):
                yield *code.span(1), MARKER
        at = match.end() if is_card else match.start() + 1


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
