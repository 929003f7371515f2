CREATE TABLE store_state (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    -- The numbers that PostgreSQL gave to some of the tables. Loading a dump makes them anew. Empty on SQLite.
    tables   TEXT NOT NULL,
    -- False from when a restore is noticed until all that was waiting in the backup has been ended.
    settled  BOOLEAN NOT NULL
);
INSERT INTO store_state VALUES (1, '', TRUE);
