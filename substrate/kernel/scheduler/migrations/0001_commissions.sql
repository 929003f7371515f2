-- Those that have not been reported yet.
CREATE TABLE commissions (
    key     TEXT PRIMARY KEY,
    -- NULL until the gate has admitted its call.
    call_id TEXT
);
