"""Each workflow's baseline, kept for when retention has removed the runs that it came from."""

import zstandard

from whobroke.store.blocks import compress
from whobroke.store.database import Store


def pinned(store: Store) -> dict[str, bytes]:
    rows = store.rows("SELECT workflow, body FROM baselines WHERE pinned")
    return {workflow: zstandard.decompress(body) for workflow, body in rows}


def save(store: Store, workflow: str, start: int, body: bytes, *, pin: bool) -> None:
    store.rows(
        """INSERT INTO baselines VALUES (?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET start = excluded.start, pinned = excluded.pinned, body = excluded.body
        WHERE NOT pinned""",
        workflow,
        start,
        pin,
        compress(body),
    )
