mcpServers:
  clock: {command: mcp-server-time, isolation: shared}
  warehouse: {command: $PYTHON, args: [warehouse.py], isolation: shared}
  crm: {command: $PYTHON, args: [crm.py]}
functions:
  billing: billing.py
workflows:
  - fulfil.yaml
groups:
  staff: {allow: ["clock.*", warehouse.stock, "substrate.send:*", "substrate.subscribe:orders.*"]}
rules:
  - name: big-refunds
    tools: billing.refund
    when: args.amount > 500
    then: hold
    message: A refund above 500 needs a second pair of eyes.
costs: {"billing.*": 0.02, billing.charge: 0.30, "warehouse.*": 0.01, packer.pack: 0.75}
limits:
  - {name: daily, groups: staff, budget: 15.00/day}
  - {name: trainee, agents: intern, budget: 1.00/day}
