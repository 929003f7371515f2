CREATE TABLE calls (
    id              TEXT PRIMARY KEY,
    agent           TEXT NOT NULL,
    tool            TEXT NOT NULL,
    state           TEXT NOT NULL,
    -- The broker process that runs it. Only that process, or whoever recovers from its end, writes the outcome.
    node            TEXT NOT NULL,
    -- NULL once the key is free again: after a refusal, or seven days after the end.
    idempotency_key TEXT,
    -- The header's creation time and hash, which keep one envelope from being admitted twice. NULL if it never was,
    -- or if the broker made it for a request with no key.
    fingerprint     TEXT,
    -- The last round of questions that it put to its caller. The questions themselves are among its events.
    round           INTEGER NOT NULL DEFAULT 0,
    started_ms      BIGINT NOT NULL,
    ended_ms        BIGINT,
    -- What the receipt will say whatever the outcome, as JSON. NULL once the receipt is in the ledger.
    claims          BLOB,
    error           BLOB,
    -- The envelope. Of a request that the gate refused, the body is not kept.
    header          BLOB,
    signature       BLOB,
    salt            BLOB,
    result          BLOB,
    body            BLOB,
    -- An answer that came after the outcome was recorded. A note in the ledger has its hash.
    late_result     BLOB,
    CHECK ((ended_ms IS NULL) = (state = 'running' OR state = 'held' OR state = 'input_required'))
);

CREATE UNIQUE INDEX calls_by_key ON calls (agent, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE UNIQUE INDEX calls_by_fingerprint ON calls (fingerprint) WHERE fingerprint IS NOT NULL;
CREATE INDEX calls_unfinished ON calls (node) WHERE ended_ms IS NULL;

CREATE TABLE call_events (
    call_id TEXT NOT NULL,
    seq     INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    data    BLOB NOT NULL,
    PRIMARY KEY (call_id, seq)
);

-- Which node has each agent's own instance of a provider, and so runs all its calls to that provider.
CREATE TABLE pinned_agents (
    provider TEXT NOT NULL,
    agent    TEXT NOT NULL,
    node     TEXT NOT NULL,
    PRIMARY KEY (provider, agent)
);
