-- The agents that were enrolled on an OIDC issuer's word, and whom each stands for.
CREATE TABLE agent_subjects (
    issuer  TEXT NOT NULL,
    -- Which claim `subject` came from, so that a change of setting cannot hand one person another's agent.
    claim   TEXT NOT NULL,
    subject TEXT NOT NULL,
    agent   TEXT NOT NULL UNIQUE REFERENCES agents (name),
    PRIMARY KEY (issuer, claim, subject)
);
