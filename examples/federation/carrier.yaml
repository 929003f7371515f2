functions:
  parcels: parcels.py
agents:
  dispatcher: {allow: ["shop.billing.*", "substrate.send:shop"]}
rules:
  - {name: too-heavy, tools: [parcels.book], when: "args.kilos > 30", then: deny}
# The other broker is on this machine, and the guard refuses loopback unless it is told otherwise.
outgoing: {allow: [127.0.0.1/32]}
