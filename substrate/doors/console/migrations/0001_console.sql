CREATE TABLE console_secrets (
    -- SHA-256 of the secret, which is not kept.
    hash       TEXT PRIMARY KEY,
    -- A `link` is good once, and then becomes a `session`.
    kind       TEXT NOT NULL,
    -- JSON: the agent and the credential that it stands for, which is checked again at every call.
    caller     BLOB NOT NULL,
    agent      TEXT NOT NULL,
    expires_ms BIGINT NOT NULL
);
CREATE INDEX console_secrets_of ON console_secrets (agent, expires_ms);
