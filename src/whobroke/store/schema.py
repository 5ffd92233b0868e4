"""Defines the store's format. A new version is one more migration, and those before it never change."""

from typing import Final

APPLICATION_ID: Final = int.from_bytes(b"whob")

MIGRATIONS: Final = (
    """
    -- Counters, and single values such as the last verdict.
    CREATE TABLE facts (name TEXT PRIMARY KEY, value);

    -- What was received. A block is zstd over MessagePack: see `blocks.py`.
    CREATE TABLE blocks (number INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB NOT NULL);
    CREATE TABLE traces (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        start INTEGER NOT NULL,
        spans INTEGER NOT NULL,
        bytes INTEGER NOT NULL,
        rooted INTEGER NOT NULL,
        revision INTEGER NOT NULL,
        due INTEGER,  -- When to measure it, or NULL if its run is up to date.
        run INTEGER
    );
    CREATE INDEX traces_by_start ON traces (start);
    CREATE INDEX traces_due ON traces (due) WHERE due IS NOT NULL;
    -- One row for each distinct copy of a span or log record. Trace numbers rise, so inserts append.
    CREATE TABLE copies (
        trace INTEGER, id TEXT, digest INTEGER, block INTEGER NOT NULL, PRIMARY KEY (trace, id, digest)
    ) WITHOUT ROWID;
    CREATE TABLE links (trace TEXT, other TEXT, PRIMARY KEY (trace, other)) WITHOUT ROWID;
    CREATE INDEX links_back ON links (other);
    CREATE TABLE gauges (name TEXT, time INTEGER, value REAL NOT NULL, PRIMARY KEY (name, time)) WITHOUT ROWID;
    CREATE TABLE decisions (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, body TEXT NOT NULL UNIQUE);

    -- What can be rebuilt.
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        start INTEGER NOT NULL,
        first TEXT NOT NULL,  -- The trace that started first.
        end INTEGER NOT NULL,
        workflow TEXT NOT NULL,
        status TEXT NOT NULL,
        conversation TEXT,
        live INTEGER NOT NULL,  -- It came as it happened, and not as history.
        pulse BLOB NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX runs_by_start ON runs (start, first);
    CREATE INDEX runs_by_end ON runs (end);
    CREATE INDEX runs_by_workflow ON runs (workflow, end, live);
    CREATE INDEX runs_by_conversation ON runs (conversation, start) WHERE conversation IS NOT NULL;
    CREATE TABLE responses (trace INTEGER, id TEXT, PRIMARY KEY (trace, id)) WITHOUT ROWID;
    CREATE INDEX responses_by_id ON responses (id);

    -- What was concluded and said.
    CREATE TABLE baselines (workflow TEXT PRIMARY KEY, start INTEGER NOT NULL, pinned INTEGER NOT NULL, body BLOB);
    CREATE TABLE cases (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        kind TEXT NOT NULL,
        open INTEGER NOT NULL,
        body BLOB NOT NULL,
        report BLOB
    );
    CREATE INDEX cases_open ON cases (open, kind);
    CREATE TABLE aliases (alias TEXT PRIMARY KEY, case_id TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE history (
        number INTEGER PRIMARY KEY, case_id TEXT NOT NULL, time INTEGER NOT NULL, event TEXT NOT NULL, text TEXT
    );
    CREATE INDEX history_by_case ON history (case_id);
    -- Example runs that have outlived retention. Each stands alone in its time, and is not judged.
    CREATE TABLE spared (trace TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE outbox (
        number INTEGER PRIMARY KEY,
        route TEXT NOT NULL,
        case_id TEXT NOT NULL,
        alert BLOB NOT NULL,
        queued INTEGER NOT NULL,
        due INTEGER NOT NULL,
        tries INTEGER NOT NULL DEFAULT 0,
        state TEXT NOT NULL DEFAULT 'waiting',
        problem TEXT
    );
    CREATE INDEX outbox_by_state ON outbox (state, route);
    """,
    """
    -- Runs by what they have in them: see `measure/facets.py`. A row's id is the run's minute and then its number, so
    -- that matches come in order of time.
    ALTER TABLE runs ADD COLUMN terms TEXT;
    CREATE VIRTUAL TABLE facets USING fts5 (terms, content = '', detail = none, tokenize = ascii);
    CREATE TRIGGER run_added AFTER INSERT ON runs BEGIN
        INSERT INTO facets (rowid, terms) VALUES (new.start / 60000000000 << 35 | new.number, new.terms);
    END;
    CREATE TRIGGER run_removed AFTER DELETE ON runs WHEN old.terms IS NOT NULL BEGIN
        INSERT INTO facets (facets, rowid, terms)
        VALUES ('delete', old.start / 60000000000 << 35 | old.number, old.terms);
    END;
    CREATE TABLE profiles (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE sessions (digest BLOB PRIMARY KEY, ends INTEGER NOT NULL) WITHOUT ROWID;
    """,
    """
    -- Where traces were pulled from. `foreign_id` is the tool's own spelling of the id, if it has one.
    CREATE TABLE sources (number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, body BLOB NOT NULL);
    CREATE TABLE origins (trace INTEGER PRIMARY KEY, source INTEGER NOT NULL, foreign_id TEXT);
    CREATE INDEX origins_by_id ON origins (foreign_id) WHERE foreign_id IS NOT NULL;
    """,
    """
    -- The objects of a bucket that have been read. `day` is when their partition had ended, if they are in one.
    CREATE TABLE objects (
        source INTEGER, name TEXT, version TEXT NOT NULL, day INTEGER, PRIMARY KEY (source, name)
    ) WITHOUT ROWID;
    -- Work that a tick keeps for the next: it was dropped in version 5.
    CREATE TABLE batches (low INTEGER PRIMARY KEY, high INTEGER NOT NULL, stamp TEXT NOT NULL, body BLOB NOT NULL);
    CREATE TABLE memos (workflow TEXT PRIMARY KEY, body BLOB NOT NULL);
    """,
    """
    DROP TABLE batches;
    DROP TABLE memos;
    DROP TABLE aliases;
    -- Runs are measured again, so these start empty. `lot` says which samples a run is in: see `judged_runs.py`.
    -- `asked` is what opened this turn of its conversation.
    DELETE FROM runs;
    UPDATE traces SET due = 0, revision = revision + 1, run = NULL;
    DELETE FROM facts WHERE name IN ('runs', 'method');
    ALTER TABLE runs ADD COLUMN lot INTEGER;
    ALTER TABLE runs ADD COLUMN asked BLOB;
    DROP INDEX runs_by_workflow;
    CREATE INDEX runs_by_workflow ON runs (workflow, end, lot, live);
    -- What the engine goes on from: see `engines.py`. It can be rebuilt, as long as the runs are kept.
    CREATE TABLE engines (
        workflow TEXT PRIMARY KEY, method TEXT NOT NULL, choice TEXT NOT NULL, progress BLOB NOT NULL
    );
    CREATE TABLE summaries (workflow TEXT, day INTEGER, part INTEGER, body BLOB NOT NULL, UNIQUE (workflow, day, part));
    CREATE TABLE minutes (workflow TEXT, hour INTEGER, body BLOB NOT NULL, UNIQUE (workflow, hour));
    CREATE TABLE changed_hours (
        workflow TEXT, hour INTEGER, added INTEGER NOT NULL, touched INTEGER NOT NULL, PRIMARY KEY (workflow, hour)
    ) WITHOUT ROWID;
    CREATE TRIGGER hour_gained AFTER INSERT ON runs WHEN new.lot < 65536 BEGIN
        INSERT INTO changed_hours VALUES (new.workflow, (new.end - 1) / 3600000000000 * 3600000000000, 1, 1)
        ON CONFLICT DO UPDATE SET added = added + 1, touched = touched + 1;
    END;
    CREATE TRIGGER hour_moved AFTER UPDATE OF end ON runs WHEN new.lot < 65536 BEGIN
        INSERT INTO changed_hours VALUES (old.workflow, (old.end - 1) / 3600000000000 * 3600000000000, 0, 1),
            (new.workflow, (new.end - 1) / 3600000000000 * 3600000000000, 0, 1)
        ON CONFLICT DO UPDATE SET touched = touched + 1;
    END;
    CREATE TRIGGER hour_lost AFTER DELETE ON runs WHEN old.lot < 65536 BEGIN
        INSERT INTO changed_hours VALUES (old.workflow, (old.end - 1) / 3600000000000 * 3600000000000, -1, 1)
        ON CONFLICT DO UPDATE SET added = added - 1, touched = touched + 1;
    END;
    """,
    """
    -- A block may now stand for an object in a bucket: see `bucket_index.py`. No table changes.
    """,
)
