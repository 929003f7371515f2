functions:
  web: web.py
  guard: guard.py
agents:
  reader: {allow: "web.*"}
  screener: {allow: guard.screen}
filters:
  # First, so that the judge is never shown a secret.
  - {name: secrets, tools: "*", find: secrets, then: redact}
  - name: injection
    tools: "web.*"
    on: results
    judge: {tool: guard.screen, as: screener, timeout: 5s}
