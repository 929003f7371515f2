-- Which calls came in as A2A tasks, and in which context. All else about a task is read from its call.
CREATE TABLE a2a_tasks (
    call_id    TEXT PRIMARY KEY,
    agent      TEXT NOT NULL,
    provider   TEXT NOT NULL,
    context_id TEXT NOT NULL
);

CREATE INDEX a2a_tasks_by_owner ON a2a_tasks (agent, provider, context_id);
