-- A row lasts until the call's outcome has been fetched. After that the receipts tell who decided what.
CREATE TABLE approvals (
    call_id    TEXT PRIMARY KEY,
    agent      TEXT NOT NULL,
    -- A hash of agent, tool and arguments, by which the same request made again finds this call.
    asked      TEXT NOT NULL UNIQUE,
    expires_ms BIGINT NOT NULL,
    -- JSON: the holds, the caller's credential, and the approvals so far.
    holds      BLOB NOT NULL,
    caller     BLOB NOT NULL,
    given      BLOB NOT NULL
);

CREATE INDEX approvals_by_agent ON approvals (agent);
