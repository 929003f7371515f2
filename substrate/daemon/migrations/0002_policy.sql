-- The rules, limits and the like of the config that was loaded last, on whichever node, as JSON.
CREATE TABLE policy (
    only_row    INTEGER PRIMARY KEY CHECK (only_row = 1),
    config_hash TEXT NOT NULL,
    folder      TEXT NOT NULL,
    content     BLOB NOT NULL
);
