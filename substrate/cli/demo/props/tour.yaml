mcpServers:
  clock: {command: mcp-server-time, isolation: shared}
functions:
  billing: billing.py
rules:
  - name: big-refunds
    tools: billing.refund
    when: args.amount > 500
    then: hold
