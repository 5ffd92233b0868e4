"""A digest of everything that decides how a run is measured."""

import hashlib
from importlib.metadata import version
from typing import Final

from whobroke.contracts.files import declared
from whobroke.model.packing import pack
from whobroke.model.settings import Settings
from whobroke.signals.declaration import load_file, signals
from whobroke.signals.findings import own

_METHOD: Final = 6
"""Raise it when the reading of traces changes, and every store is measured again. A signal has a version of its own."""


def method_of(settings: Settings) -> str:
    """Equal wherever a run would be measured alike."""
    method = _METHOD, version("whobroke"), settings.runs, settings.agents, settings.prices, settings.facts
    code = (
        [load_file(path) for path in settings.signals],
        sorted((name, each.version) for name, each in signals().items()),
    )
    contracts = [each.schema for each in declared(settings.contracts)]
    return hashlib.sha256(
        pack((*method, code, settings.findings, own.prepare(settings.findings), *contracts))
    ).hexdigest()
