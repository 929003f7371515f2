-- Every definition that a tool has been allowed, and the last few that wait for an operator.
CREATE TABLE pins (
    tool       TEXT NOT NULL,
    hash       TEXT NOT NULL,
    accepted   BOOLEAN NOT NULL,
    -- When it was seen or, once accepted, when that was.
    at_ms      BIGINT NOT NULL,
    definition BLOB NOT NULL,
    PRIMARY KEY (tool, hash)
);
