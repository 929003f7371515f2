-- One row for each rate's open window, and for each period of each budget. Money is in billionths.
CREATE TABLE limit_counters (
    key     TEXT PRIMARY KEY,
    used    BIGINT NOT NULL CHECK (used >= 0),
    ends_ms BIGINT NOT NULL,
    -- It may be pruned once this time has passed and the call `call_id`, if it names one, has ended.
    keep_ms BIGINT NOT NULL,
    call_id TEXT,
    -- As they were at its first use. Only a purse is shown by these, since the config does not know it.
    name    TEXT NOT NULL,
    most    BIGINT NOT NULL
);

CREATE INDEX limit_counters_by_age ON limit_counters (keep_ms);

-- Calls that cost something, by the UTC day on which they began.
CREATE TABLE spending (
    day_ms BIGINT NOT NULL,
    agent  TEXT NOT NULL,
    tool   TEXT NOT NULL,
    calls  BIGINT NOT NULL,
    spent  BIGINT NOT NULL,
    PRIMARY KEY (day_ms, agent, tool)
);
