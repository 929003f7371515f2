-- Whose store this is.
CREATE TABLE broker (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    did      TEXT NOT NULL
);
