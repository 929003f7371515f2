-- Every version that was ever in force or used. They are few and small, and are never pruned.
CREATE TABLE documents (
    version TEXT PRIMARY KEY,
    content BLOB NOT NULL
);

-- What the config that was loaded last, on any node, defines.
CREATE TABLE documents_in_force (
    kind    TEXT NOT NULL,
    name    TEXT NOT NULL,
    version TEXT NOT NULL REFERENCES documents (version),
    PRIMARY KEY (kind, name)
);
