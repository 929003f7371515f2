CREATE TABLE agents (
    name       TEXT PRIMARY KEY,
    did        TEXT NOT NULL UNIQUE,
    state      TEXT NOT NULL CHECK (state IN ('active', 'removed', 'revoked')),
    declared   BOOLEAN NOT NULL,
    -- Both are JSON arrays.
    member_of  TEXT NOT NULL,
    allow      TEXT NOT NULL,
    created_ms BIGINT NOT NULL
);

-- Names become file names, and some file systems ignore case.
CREATE UNIQUE INDEX agents_by_folded_name ON agents (lower(name));

-- Every DID that an agent has ever had. None is enrolled twice.
CREATE TABLE agent_keys (
    did      TEXT PRIMARY KEY,
    agent    TEXT NOT NULL REFERENCES agents (name),
    added_ms BIGINT NOT NULL
);

CREATE TABLE agent_groups (
    name     TEXT PRIMARY KEY,
    declared BOOLEAN NOT NULL,
    allow    TEXT NOT NULL
);

CREATE TABLE tokens (
    id         TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE,
    agent      TEXT NOT NULL REFERENCES agents (name),
    label      TEXT,
    created_ms BIGINT NOT NULL,
    expires_ms BIGINT,
    revoked_ms BIGINT
);
