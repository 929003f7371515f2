-- Of a fork: the run that it descends from, through any number of forks.
ALTER TABLE runs ADD COLUMN family TEXT;
CREATE INDEX runs_by_family ON runs (family, started_ms) WHERE family IS NOT NULL;
