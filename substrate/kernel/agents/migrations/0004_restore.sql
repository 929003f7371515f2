-- Has its row once the store has been restored from a backup.
CREATE TABLE last_restore (
    only_row      INTEGER PRIMARY KEY CHECK (only_row = 1),
    restored_ms   BIGINT NOT NULL,
    -- Until an operator says that the revocations which the backup lacks have been redone.
    operator_only BOOLEAN NOT NULL
);
