mcpServers:
  clock: {command: mcp-server-time, isolation: shared}
functions:
  billing: billing.py
agents:
  # With no `did`, the broker makes the agent's key in its home.
  support: {allow: ["clock.*", "billing.refund", "billing.balances", "courier.*"]}
