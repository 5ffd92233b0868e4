"""Writes JSON that is safe to print, in ASCII and with every control character escaped."""

import json
from typing import Any

import msgspec

from whobroke.ingest.privacy import outgoing_json
from whobroke.model.verdict import Report


def to_json(value: Any, *, indent: bool = True) -> str:
    try:
        encoded = msgspec.json.encode(value, enc_hook=float)  # NumPy has its own floats.
    except UnicodeEncodeError:  # Half of a surrogate pair.
        encoded = json.dumps(msgspec.to_builtins(value, enc_hook=float)).encode()
    encoded = outgoing_json(encoded)
    if indent or not encoded.isascii() or b"\x7f" in encoded:
        return json.dumps(json.loads(encoded), indent=2 if indent else None)
    return encoded.decode()


def report_json(report: Report, **more: object) -> str:
    fields = msgspec.structs.asdict(report) | {"incidents": [each.public for each in report.incidents]}
    return to_json({key: value for key, value in fields.items() if key not in ("charts", "shapes")} | more)
