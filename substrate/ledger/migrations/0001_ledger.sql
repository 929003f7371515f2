CREATE TABLE ledger (
    row       ROW_KEY,
    id        TEXT NOT NULL UNIQUE,
    kind      TEXT NOT NULL,
    payload   BLOB NOT NULL,
    signature BLOB NOT NULL
);
