-- The first call of the chain that it belongs to. NULL for one that nothing caused, which so pays for no index.
ALTER TABLE calls ADD COLUMN root TEXT;

CREATE INDEX calls_by_root ON calls (root, id) WHERE root IS NOT NULL;
