-- What each mailbox holds, so that no operation has to count its backlog. The messages are items of `queue`.
CREATE TABLE mailboxes (
    -- AGENT, or for a subscription AGENT/PATTERN or @GROUP/PATTERN.
    name     TEXT PRIMARY KEY,
    -- Both include the dead letters.
    messages BIGINT NOT NULL,
    bytes    BIGINT NOT NULL,
    dead     BIGINT NOT NULL
);

CREATE TABLE subscribers (
    mailbox TEXT NOT NULL REFERENCES mailboxes (name),
    agent   TEXT NOT NULL REFERENCES agents (name),
    PRIMARY KEY (mailbox, agent)
);
