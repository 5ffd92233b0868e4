"""Does the parts of migrations that SQL cannot do.

Each runs in the transaction of the format version that it leads to.
"""

import re
import sqlite3
from collections.abc import Callable
from typing import Final

import msgspec


def _name_stopped_scores_by_metric(connection: sqlite3.Connection) -> None:
    """Their key was a sentence, so that rewording it would have made another notice."""
    for number, body in connection.execute("SELECT number, body FROM cases WHERE kind = 'scores_stopped'").fetchall():
        case = msgspec.msgpack.decode(body)
        case["seen"]["key"] = re.sub(r"No run of the last three days has the score (.*)\.$", r"\1", case["seen"]["key"])
        connection.execute("UPDATE cases SET body = ? WHERE number = ?", (msgspec.msgpack.encode(case), number))


STEPS: Final[dict[int, Callable[[sqlite3.Connection], None]]] = {5: _name_stopped_scores_by_metric}
