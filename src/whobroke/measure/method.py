"""Makes a digest of everything that decides how a run is measured."""

import hashlib
from importlib.metadata import version
from typing import Final

from msgspec.structs import replace

from whobroke.contracts.files import declared
from whobroke.model.findings import CATALOGUE
from whobroke.model.packing import pack
from whobroke.model.settings import Settings
from whobroke.signals.declaration import signals
from whobroke.signals.own import install

_METHOD: Final = 7
"""Raise it when the reading of traces changes, and every store is measured again. A signal has a version of its own."""


def method_of(settings: Settings) -> str:
    """Equal wherever a run would be measured alike, apart from the user's own signals and findings."""
    method = _METHOD, version("whobroke"), settings.runs, settings.agents, settings.prices, settings.facts
    own = install(settings)
    builtin = sorted((name, each.version) for name, each in signals().items() if name not in own)
    findings = replace(settings.findings, own={}, off=[kind for kind in settings.findings.off if kind in CATALOGUE])
    contracts = [each.schema for each in declared(settings.contracts)]
    return hashlib.sha256(pack((*method, builtin, findings, *contracts))).hexdigest()
