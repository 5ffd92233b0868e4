"""Picks the attributes to which a fault may be confined: versions, customers, and the application's own."""

import re
from functools import lru_cache
from typing import Final

from whobroke.model.run import Run

VERSION: Final = "version"
MOST_ATTRIBUTES: Final = 16
"""Of a workflow, apart from its versions and its customers."""
_PARTIES: Final = (
    "customer|tenant|org|organi[sz]ation|account|company|client|merchant|workspace|team",
    "user|end[._-]?user|member|subscriber",
)


def attributes_of(run: Run) -> dict[str, str]:
    """The workflow's version has the name "version", and an agent's has a name such as "writer version"."""
    versions = {
        f"{turn.agent} {VERSION}": turn.setup.version for turn in run.turns if turn.setup and turn.setup.version
    }
    return run.attributes | versions | ({VERSION: run.version} if run.version else {})


def is_version(name: str) -> bool:
    return name == VERSION or name.endswith(f" {VERSION}")


@lru_cache(maxsize=1024)
def customer_rank(name: str) -> int:
    """2 if the attribute names a customer or a tenant, 1 if it names a user, and otherwise 0."""
    pattern = r"(?:^|[._-])(?:{})(?:[._-]?(?:id|uuid|name|slug|key|number))?$"
    return next((2 - n for n, each in enumerate(_PARTIES) if re.search(pattern.format(each), name, re.IGNORECASE)), 0)
