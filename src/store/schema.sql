-- Version 1. Times are microseconds since 1970.

CREATE TABLE operations (
    serial   INTEGER PRIMARY KEY,
    id       TEXT NOT NULL,
    kind     TEXT,
    outcome  TEXT,             -- null while it is open
    started  INTEGER NOT NULL,
    seconds  REAL NOT NULL,
    view     TEXT NOT NULL,    -- JSON, as the admin API shows it
    saved    TEXT,             -- JSON, while a restart would resume it
    saved_at INTEGER NOT NULL
) STRICT;
CREATE INDEX operations_by_id ON operations (id);
CREATE INDEX operations_by_start ON operations (started);

CREATE TABLE moments (
    operation INTEGER NOT NULL,
    at        INTEGER NOT NULL,
    event     TEXT NOT NULL,
    action    TEXT,
    resource  TEXT,
    detail    TEXT,
    waited    REAL             -- seconds, for a step that a client waited for
) STRICT;
CREATE INDEX moments_by_operation ON moments (operation);

CREATE TABLE runs (key TEXT PRIMARY KEY, saved TEXT NOT NULL, saved_at INTEGER NOT NULL) STRICT;

CREATE TABLE dialects (upstream TEXT, kind TEXT, saved TEXT NOT NULL, PRIMARY KEY (upstream, kind)) STRICT;

PRAGMA user_version = 1;
