"""Replaces e-mail addresses and phone numbers with placeholders."""

import re
from typing import Any, Final

import re2

from whobroke.ingest.redaction import placeholder

_PHONE_WORDS: Final = (
    "phone|phonenumber|telephone|tel|mobile|cell|fax|whatsapp|msisdn|telefon|telefono|teléfono|telefone|téléphone"
)
_PHONE_KEY: Final = re.compile(rf"(?:^|[\W_]|(?-i:(?=[A-Z])))(?:{_PHONE_WORDS})[\W_]?(?:number|num|no)?$", re.I)
_START: Final = r"(?:(?<=\\[nrt])|(?<![\w.,+/-]))"
_END: Final = r"(?![\w-]|[.,:/]\d)"

# An address that was shortened before it came here may lack the end of its domain.
_EMAIL: Final = re.compile(
    r"(?:(?<=\\[nrt])|(?<![\w.+*%\\-])|(?<=[^\x00-\u2e7f]))(?P<name>[\w.+*%-](?<![^\x00-\u2e7f])"
    r"[a-zA-Z0-9_.+*%\u00c0-\u2e7f-]{0,63})(?:@|%40)"
    r"(?P<host>(?:[a-zA-Z0-9*\u00c0-\u1fff-]{1,63}\.){1,8}[a-zA-Z\u00c0-\u1fff]{2,24}|[a-zA-Z0-9.-]{0,63}(?=…))"
)
_METRIC_NAME: Final = re.compile(r"(?:agent|tool|model):$")
_NUMBER: Final = (
    r"\+[1-9]\d{0,2}(?:[ .-]?\(\d{1,4}\))?(?:(?:[ .-]\d{1,8}){2,6}|[ -]?\d{7,12})"  # +44 20 7946 0958
    r"|(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d(?:-\d{3}-|\.\d{3}\.| \d{3} ))\d{4}"  # (415) 555-0132
    r"|(?:0[1-9]\d{0,3}|\(0[1-9]\d{0,3}\))[ /-]\d{3,8}(?:[ -]\d{3,4}){0,2}"  # 020 7946 0958
    r"|0[1-9](?:[ .-]\d\d){4}"  # 06 12 34 56 78
)
_PHONE: Final = re.compile(
    rf"{_START}(?P<number>{_NUMBER}){_END}"
    rf"|(?<![a-z])(?i:{_PHONE_WORDS})(?i:[ _-]?(?:number|no))?(?: is)?[\\\"' :=.#]{{1,6}}"
    r"(?P<named>\+?\(?\d[\d ().-]{5,18}\d)"
)
_SIGNS: Final = re2.compile(rf"@|%40|{_NUMBER}|(?i:{_PHONE_WORDS})(?i:[ _-]?(?:number|num|no))?[^a-z]".encode())


def may_hold_contacts(raw: bytes) -> bool:
    """A quick test, which is never false where there are some."""
    return bool(_SIGNS.search(raw))


def without_contacts(text: str) -> str:
    if not may_hold_contacts(text.encode(errors="replace")):
        return text
    return _PHONE.sub(_phone, _EMAIL.sub(_email, text))


def data_without_contacts(value: Any, key: str = "") -> Any:
    """The same for a value as JSON would decode it. `key` is the name that the value has in its object."""
    if isinstance(value, dict):
        return {without_contacts(name): data_without_contacts(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [data_without_contacts(item, key) for item in value]
    if type(value) in (str, int) and _PHONE_KEY.search(key[-40:]) and re.fullmatch(r"[\d ()+./-]{7,20}", str(value)):
        return placeholder("phone", re.sub(r"\D", "", str(value))[-9:])
    return without_contacts(value) if type(value) is str else value


def _email(found: re.Match[str]) -> str:
    if _METRIC_NAME.search(found.string, max(0, found.start() - 6), found.start()):  # tool:search@my.agent/error
        return found[0]
    return placeholder("email", f"{found['name']}@{found['host']}".lower())


def _phone(found: re.Match[str]) -> str:
    """The last nine digits are the same with a country's code and without it."""
    group = "number" if found["number"] else "named"
    digits = re.sub(r"\D", "", found[group])
    if not (9 if group == "number" else 7) <= len(digits) <= 15 or re.match(r"\d{4}-\d\d-\d\d", found[group]):
        return found[0]
    return found.string[found.start() : found.start(group)] + placeholder("phone", digits[-9:])
