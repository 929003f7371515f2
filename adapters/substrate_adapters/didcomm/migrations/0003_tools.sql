-- Which call each of a peer's threads began, so that it can ask after it or cancel it.
CREATE TABLE didcomm_calls (
    peer       TEXT NOT NULL,
    thread     TEXT NOT NULL,
    call_id    TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    PRIMARY KEY (peer, thread)
);
CREATE INDEX didcomm_calls_age ON didcomm_calls (created_ms);

-- Our requests that are open. A peer may post its answer to any node, which leaves it here.
CREATE TABLE didcomm_requests (
    thread     TEXT PRIMARY KEY,
    peer       TEXT NOT NULL,
    answer     TEXT,
    expires_ms BIGINT NOT NULL
);

-- The tools that each peer last listed.
CREATE TABLE didcomm_listings (
    peer  TEXT PRIMARY KEY,
    tools TEXT NOT NULL
);

-- The peers that are brokers.
CREATE TABLE didcomm_pairs (
    peer     TEXT PRIMARY KEY REFERENCES agents (name),
    -- The newest key that it is known to sign receipts with.
    broker   TEXT NOT NULL,
    -- The DID under which it has enrolled us.
    known_as TEXT NOT NULL
);

-- Another broker's receipt is inside ours. Its salt is kept apart, and only for as long as the result.
CREATE TABLE didcomm_salts (
    call_id    TEXT PRIMARY KEY,
    salt       TEXT NOT NULL,
    created_ms BIGINT NOT NULL
);
CREATE INDEX didcomm_salts_age ON didcomm_salts (created_ms);
