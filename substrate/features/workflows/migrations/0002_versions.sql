-- So that a workflow which an agent brought can go with the last of its runs.
CREATE INDEX runs_by_version ON runs (version);
