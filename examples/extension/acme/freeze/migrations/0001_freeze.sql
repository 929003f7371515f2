-- It has a row for as long as a freeze lasts.
CREATE TABLE acme_freeze (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    agent    TEXT NOT NULL,
    why      TEXT NOT NULL
);
