"""Finds the name under which people reach the service, for the links in alerts."""

import re
from collections.abc import Mapping, Sequence


def public_name(host: str, allowed_hosts: Sequence[str], hostname: str, environment: Mapping[str, str]) -> str | None:
    """None in a container that goes by its id or its pod's name, since a link with that would lead nowhere."""
    if host not in ("0.0.0.0", "[::]"):
        return host
    if named := [name for name in allowed_hosts if re.fullmatch(r"[\w.-]+", name)]:
        return named[0]
    return None if re.fullmatch("[0-9a-f]{12}", hostname) or "KUBERNETES_SERVICE_HOST" in environment else hostname
