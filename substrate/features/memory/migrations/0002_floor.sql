-- The number after which a new space begins. A restore raises it, as the backup lacks the spaces that were made since.
CREATE TABLE memory_floor (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    number   BIGINT NOT NULL
);
INSERT INTO memory_floor VALUES (1, 0);
