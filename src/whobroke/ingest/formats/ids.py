"""Gives trace and span ids one spelling, so that a span counts once however it arrived."""

import base64
import re
from typing import Final

_HEX: Final = re.compile(r"(?:0x|tr-)?([0-9a-f-]+)")
_BASE64: Final = re.compile(r"[\w+/-]{22}==|[\w+/-]{11}=", re.ASCII)


def normal_id(value: object) -> str:
    """Lower-case hex where the id is hex, base64 or a UUID; "" where it is absent or all zeros."""
    if value is None:
        return ""
    if not isinstance(value, str | int):
        raise ValueError(f"{value!r:.40} is not an id")
    text = str(value)
    if _BASE64.fullmatch(text):
        text = base64.b64decode(text, altchars=b"-_").hex()
    elif found := _HEX.fullmatch(text.lower()):
        text = found[1].replace("-", "")
    return text if text.strip("0") else ""
