-- The links that the broker has seen, so that they can be listed, and revoked by id. A grant works without a row here.
CREATE TABLE grants (
    id          TEXT PRIMARY KEY,
    -- The links from the root down to this one, as a receipt shows them. JSON.
    chain       TEXT NOT NULL,
    -- Its issuers and its holder, with a space around each.
    parties     TEXT NOT NULL,
    expires_ms  BIGINT NOT NULL,
    -- When its holder deposited it.
    accepted_ms BIGINT
);

CREATE INDEX grants_by_expiry ON grants (expires_ms);
CREATE INDEX grants_deposited ON grants (accepted_ms) WHERE accepted_ms IS NOT NULL;

CREATE TABLE grant_revocations (
    id         TEXT NOT NULL,
    -- Who revoked it, which counts only in a chain where they may. Empty for an operator, who always may.
    agent      TEXT NOT NULL,
    -- The link's own. NULL if the broker never saw it.
    expires_ms BIGINT,
    PRIMARY KEY (id, agent)
);
