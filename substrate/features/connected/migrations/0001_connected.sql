-- What each instance offers. An agent's last row outlives its instance, with no node, to say that it is offline.
CREATE TABLE offers (
    instance    TEXT PRIMARY KEY,
    agent       TEXT NOT NULL,
    node        TEXT,
    -- Orders the offers of one agent.
    number      BIGINT NOT NULL,
    concurrency INTEGER NOT NULL,
    hash        TEXT NOT NULL,
    tools       BLOB NOT NULL
);

CREATE INDEX offers_by_agent ON offers (agent);

-- The agents that have a stream open to each node. A broker that is alone in its store keeps this in memory only.
CREATE TABLE online (
    node  TEXT NOT NULL,
    agent TEXT NOT NULL,
    PRIMARY KEY (node, agent)
);
