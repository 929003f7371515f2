-- A tool may be pinned apart for each project folder, and for each personal login.
CREATE TABLE scoped_pins (
    -- Which of those. Empty if it is pinned once for all, and * for what an operator has accepted in every scope.
    scope      TEXT NOT NULL,
    tool       TEXT NOT NULL,
    hash       TEXT NOT NULL,
    accepted   BOOLEAN NOT NULL,
    -- When it was seen or, once accepted, when that was.
    at_ms      BIGINT NOT NULL,
    definition BLOB NOT NULL,
    PRIMARY KEY (scope, tool, hash)
);
INSERT INTO scoped_pins SELECT '', tool, hash, accepted, at_ms, definition FROM pins;
DROP TABLE pins;
ALTER TABLE scoped_pins RENAME TO pins;
