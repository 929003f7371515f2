"""An agent's side of serving tools: any `Provider`, over the agent's own `Connect` stream."""
