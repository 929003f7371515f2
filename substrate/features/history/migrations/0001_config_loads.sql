CREATE TABLE config_loads (
    version     BIGINT PRIMARY KEY,
    loaded_ms   BIGINT NOT NULL,
    -- `start`, `signal` or `reload`. Only a reload has an agent and a call.
    how         TEXT NOT NULL,
    agent       TEXT,
    call_id     TEXT,
    host        TEXT NOT NULL,
    path        TEXT NOT NULL,
    config_hash TEXT NOT NULL,
    -- JSON, without secrets.
    content     BLOB NOT NULL
);
