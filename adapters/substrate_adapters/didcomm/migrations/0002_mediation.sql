-- The DIDs for which each peer has asked to be sent forwards.
CREATE TABLE didcomm_recipients (
    -- Of the DID's short form. A DID itself may be too long for an index.
    digest   TEXT PRIMARY KEY,
    -- As the peer spelled it.
    did      TEXT NOT NULL,
    peer     TEXT NOT NULL REFERENCES agents (name),
    added_ms BIGINT NOT NULL
);
CREATE INDEX didcomm_recipients_peer ON didcomm_recipients (peer);
