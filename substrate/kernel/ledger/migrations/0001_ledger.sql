CREATE TABLE ledger (
    arrival   ROW_KEY,
    id        TEXT NOT NULL UNIQUE,
    -- NULL until sealed, so one index serves both the sealer's queue and reading in order.
    position  BIGINT UNIQUE,
    kind      TEXT NOT NULL,
    -- Copies of claims, for filters.
    time      TEXT NOT NULL,
    agent     TEXT,
    tool      TEXT,
    state     TEXT,
    signature BLOB NOT NULL,
    payload   BLOB NOT NULL
);

CREATE TABLE ledger_seals (
    -- As the key, it keeps two sealers from both extending the same tree.
    start     BIGINT PRIMARY KEY,
    size      BIGINT NOT NULL,
    signature BLOB NOT NULL,
    -- The hashes of the subtrees that these entries completed, in that order. One row a batch, not two an entry.
    nodes     BLOB NOT NULL,
    payload   BLOB NOT NULL
);
