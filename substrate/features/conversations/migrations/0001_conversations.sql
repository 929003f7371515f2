CREATE TABLE conversations (
    -- That of the call that opened it.
    id       TEXT PRIMARY KEY,
    protocol TEXT NOT NULL,
    version  TEXT NOT NULL REFERENCES documents (version),
    opener   TEXT NOT NULL,
    position BLOB NOT NULL,
    -- How many entries it has, and the hash that chains them all.
    entries  INTEGER NOT NULL,
    head     TEXT NOT NULL,
    opened_ms BIGINT NOT NULL,
    ended_ms  BIGINT
);
CREATE INDEX conversations_unfinished ON conversations (opener) WHERE ended_ms IS NULL;
CREATE INDEX conversations_by_age ON conversations (ended_ms) WHERE ended_ms IS NOT NULL;

CREATE TABLE conversation_entries (
    conversation TEXT NOT NULL,
    seq          INTEGER NOT NULL,
    turn         INTEGER NOT NULL,
    -- Who may see it, as ",alice,bob,". NULL is everyone in the conversation.
    audience     TEXT,
    -- Who alone may see it until its turn is over.
    sealed_for   TEXT,
    entry        BLOB NOT NULL,
    PRIMARY KEY (conversation, seq)
);
CREATE INDEX conversation_entries_by_turn ON conversation_entries (conversation, turn, seq);

-- The participants, and the opener.
CREATE TABLE conversation_seats (
    agent        TEXT NOT NULL,
    conversation TEXT NOT NULL,
    -- While the agent is awaited, the deadline.
    due_ms       BIGINT,
    PRIMARY KEY (agent, conversation)
);
CREATE INDEX conversation_seats_awaited ON conversation_seats (agent, due_ms) WHERE due_ms IS NOT NULL;
CREATE INDEX conversation_seats_of ON conversation_seats (conversation);

-- The calls that moves have cited, each of which is good once.
CREATE TABLE conversation_evidence (
    call_id      TEXT PRIMARY KEY,
    conversation TEXT NOT NULL,
    used_ms      BIGINT NOT NULL
);
CREATE INDEX conversation_evidence_by_age ON conversation_evidence (used_ms);
