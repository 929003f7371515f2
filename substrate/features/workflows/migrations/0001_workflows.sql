CREATE TABLE runs (
    -- That of the call that it is.
    id         TEXT PRIMARY KEY,
    workflow   TEXT NOT NULL,
    version    TEXT NOT NULL REFERENCES documents (version),
    agent      TEXT NOT NULL,
    -- JSON: the caller as which its steps are made, with its grants and trace.
    starter    BLOB NOT NULL,
    -- The state's phase, or `unknown` while a step waits for a person to resolve it.
    status     TEXT NOT NULL,
    events     INTEGER NOT NULL,
    -- How many events its call has, for those who watch it.
    reports    INTEGER NOT NULL,
    started_ms BIGINT NOT NULL,
    ended_ms   BIGINT,
    state      BLOB NOT NULL
);
CREATE INDEX runs_of ON runs (agent, id);
CREATE INDEX runs_unfinished ON runs (agent) WHERE ended_ms IS NULL;
CREATE INDEX runs_by_age ON runs (ended_ms) WHERE ended_ms IS NOT NULL;

CREATE TABLE run_events (
    run   TEXT NOT NULL,
    seq   INTEGER NOT NULL,
    entry BLOB NOT NULL,
    PRIMARY KEY (run, seq)
);

-- The steps that wait for a conversation to end.
CREATE TABLE run_conversations (
    conversation TEXT PRIMARY KEY,
    run          TEXT NOT NULL,
    step         TEXT NOT NULL
);
