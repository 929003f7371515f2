-- A row stays when its space is empty, so that no version or token is ever given twice.
CREATE TABLE memory_spaces (
    name      TEXT PRIMARY KEY,
    counter   BIGINT NOT NULL,
    -- The highest version that was pruned for its age.
    forgotten BIGINT NOT NULL
);

CREATE TABLE memory_changes (
    space      TEXT NOT NULL,
    version    BIGINT NOT NULL,
    key        TEXT NOT NULL,
    kind       TEXT NOT NULL CHECK (kind IN ('put', 'deleted', 'expired')),
    author     TEXT,
    call_id    TEXT,
    time_ms    BIGINT NOT NULL,
    expires_ms BIGINT,
    -- Since when it has been mere history. NULL while it is the key's value.
    past_ms    BIGINT CHECK (past_ms IS NOT NULL OR kind = 'put'),
    -- On the oldest change that a key still has: the version before it, if that was dropped to make room.
    dropped    BIGINT,
    size       BIGINT NOT NULL,
    value      BLOB,
    PRIMARY KEY (space, version)
);

CREATE UNIQUE INDEX memory_values ON memory_changes (space, key) WHERE past_ms IS NULL;
CREATE INDEX memory_history ON memory_changes (space, key, version);
CREATE INDEX memory_kept ON memory_changes (author, expires_ms, size) WHERE past_ms IS NULL;
CREATE INDEX memory_expiring ON memory_changes (space, expires_ms) WHERE past_ms IS NULL AND expires_ms IS NOT NULL;
CREATE INDEX memory_past ON memory_changes (past_ms) WHERE past_ms IS NOT NULL;
CREATE INDEX memory_gaps ON memory_changes (space, dropped) WHERE dropped IS NOT NULL;

CREATE TABLE memory_leases (
    space      TEXT NOT NULL,
    key        TEXT NOT NULL,
    holder     TEXT NOT NULL,
    token      BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    -- By which the holder gets the same lease again, if it never heard the answer.
    claim      TEXT,
    PRIMARY KEY (space, key)
);

CREATE INDEX memory_leases_by_holder ON memory_leases (holder, expires_ms);
