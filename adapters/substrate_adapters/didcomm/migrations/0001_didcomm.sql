-- An invitation's id is a bearer secret, so only its hash is kept.
CREATE TABLE didcomm_invitations (
    hash       TEXT PRIMARY KEY,
    name       TEXT NOT NULL UNIQUE,
    -- JSON: the rights and groups that the peer will get.
    terms      TEXT NOT NULL,
    inviter    TEXT NOT NULL REFERENCES agents (name),
    expires_ms BIGINT NOT NULL
);

-- The messages that each peer has sent, so that none is acted on twice.
CREATE TABLE didcomm_seen (
    peer          TEXT NOT NULL,
    id            TEXT NOT NULL,
    -- While a node is handling it, when that node is given up on. NULL once it has been handled.
    claimed_to_ms BIGINT,
    -- From when it would be refused as too old anyway. NULL if it states no time.
    forget_ms     BIGINT,
    PRIMARY KEY (peer, id)
);
CREATE INDEX didcomm_seen_forget ON didcomm_seen (forget_ms);

-- How many items of the queue wait to go to each peer.
CREATE TABLE didcomm_outbox (
    peer     TEXT PRIMARY KEY,
    messages BIGINT NOT NULL,
    bytes    BIGINT NOT NULL
);

-- Which DIDComm message each piece of mail was, so that threads carry across.
CREATE TABLE didcomm_letters (
    call_id    TEXT PRIMARY KEY,
    peer       TEXT NOT NULL,
    agent      TEXT NOT NULL,
    message_id TEXT NOT NULL,
    thid       TEXT NOT NULL,
    outbound   INTEGER NOT NULL,
    created_ms BIGINT NOT NULL
);
CREATE INDEX didcomm_letters_thread ON didcomm_letters (peer, thid);
CREATE INDEX didcomm_letters_age ON didcomm_letters (created_ms);
