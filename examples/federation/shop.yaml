functions:
  billing: ../billing.py
agents:
  support: {allow: ["carrier.parcels.*", "substrate.send:carrier"]}
# The other broker is on this machine, and the guard refuses loopback unless it is told otherwise.
outgoing: {allow: [127.0.0.1/32]}
