CREATE TABLE secrets (
    kind          TEXT NOT NULL,
    provider      TEXT NOT NULL,
    -- Empty for a secret that all agents share.
    agent         TEXT NOT NULL,
    -- Nonce, ciphertext and tag.
    sealed        BLOB NOT NULL,
    -- New with each write and never repeated, so that a writer can say which value it means to replace.
    revision      TEXT NOT NULL,
    -- Until then, one node is working out this revision's successor.
    claimed_to_ms BIGINT NOT NULL,
    PRIMARY KEY (kind, provider, agent)
);
