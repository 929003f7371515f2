-- The nodes that are alive. Whatever names a node that is not here is an orphan.
CREATE TABLE nodes (
    id         TEXT PRIMARY KEY,
    host       TEXT NOT NULL,
    -- Identifies its home's lock. Whoever holds that lock next knows that this node is dead.
    place      TEXT NOT NULL,
    version    TEXT NOT NULL,
    started_ms BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL
);

-- Counts the changes to each thing that nodes keep in memory.
CREATE TABLE revisions (
    name   TEXT PRIMARY KEY,
    number BIGINT NOT NULL
);

CREATE TABLE queue (
    id       ROW_KEY,
    name     TEXT NOT NULL,
    -- Zero for an item that is simply waiting its turn. Otherwise when its delay, or its lease, ends.
    due_ms   BIGINT NOT NULL,
    attempts INTEGER NOT NULL,
    -- New each time the item is taken, and so the fence against an earlier taker. NULL if it has been given back.
    lease    TEXT,
    -- The call that it concerns, which is not pruned while the item is here.
    call_id  TEXT,
    data     BLOB NOT NULL
);

CREATE INDEX queue_in_order ON queue (name, due_ms, id);
CREATE INDEX queue_by_call ON queue (call_id) WHERE call_id IS NOT NULL;
