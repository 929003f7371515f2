-- What each unfinished call that reports its own cost has of each budget. The rows go with the call's outcome.
CREATE TABLE limit_reservations (
    call_id TEXT NOT NULL,
    key     TEXT NOT NULL,
    -- waiting, running, lent or idle
    state   TEXT NOT NULL,
    -- Nothing bounds its cost, so it runs beside no other such call.
    alone   BOOLEAN NOT NULL,
    -- What it has added to the counter, and how much of that it may yet give back.
    amount  BIGINT NOT NULL,
    unspent BIGINT NOT NULL,
    -- A random word, by which a call that its tool makes is known.
    ticket  TEXT NOT NULL,
    PRIMARY KEY (call_id, key)
);

CREATE INDEX limit_reservations_by_key ON limit_reservations (key);

-- Tools that have reported more than was reserved for them, with the price that they had then.
CREATE TABLE limit_overruns (
    tool  TEXT NOT NULL,
    price BIGINT NOT NULL,
    PRIMARY KEY (tool, price)
);
