-- Whether its body, results, salt and events are gone.
ALTER TABLE calls ADD COLUMN pruned BOOLEAN NOT NULL DEFAULT FALSE;
-- Of a pruned call whose idempotency key still holds.
ALTER TABLE calls ADD COLUMN arguments_digest BLOB;

CREATE INDEX calls_by_age ON calls (pruned, ended_ms, id) WHERE ended_ms IS NOT NULL;
