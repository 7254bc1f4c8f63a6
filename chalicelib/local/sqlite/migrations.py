"""The schema of the SQLite file, whose `user_version` is the number of applied migrations."""

MIGRATIONS = (
    (
        # A rowid table, so that a key lookup traverses a narrow index and never a 300 KB body. The body is the last
        # column, so that the others are read without its overflow pages.
        """
        CREATE TABLE items (
            partition TEXT NOT NULL,
            sort      TEXT NOT NULL,
            version   TEXT NOT NULL,
            format    INTEGER NOT NULL,
            lane      TEXT,
            position  TEXT,
            expires   INTEGER,
            gist      TEXT,
            body      TEXT NOT NULL
        )
        """,
        "CREATE UNIQUE INDEX items_by_key ON items (partition, sort)",
        "CREATE INDEX items_by_mark ON items (lane, position, partition, sort) WHERE lane IS NOT NULL",
        "CREATE INDEX items_by_gist ON items (partition, sort, gist) WHERE gist IS NOT NULL",
        "CREATE INDEX items_by_expiry ON items (expires) WHERE expires IS NOT NULL",
        "CREATE TABLE messages (id TEXT PRIMARY KEY, visible REAL NOT NULL, receipt TEXT) WITHOUT ROWID",
        "CREATE INDEX messages_by_time ON messages (visible)",
    ),
)
