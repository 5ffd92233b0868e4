"""Calls a dead man's switch, which raises its own alarm when the calls stop."""

import logging
from collections.abc import Mapping
from typing import Final

from whobroke.notify.routes import check_url
from whobroke.notify.sending import request
from whobroke.store import problems
from whobroke.store.database import Store

_VARIABLE: Final = "WHOBROKE_HEARTBEAT_URL"


class Heartbeat:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._url = environment.get(_VARIABLE, "").strip()
        if self._url:
            check_url(self._url, _VARIABLE)

    def beat(self, store: Store, now: int) -> None:
        """Only while whobroke could tell someone of a fault."""
        well = self._url and not problems.open_cases(store, ["tick_failed", "undeliverable"])
        if well and (failure := request("GET", self._url, now)):
            logging.getLogger("whobroke").warning("the heartbeat failed: %s", failure.problem)
