"""Refereed conversations. In docs/guides/coordinate, protocols.md and conversations.md are their manual.

A *protocol* is a graph of *states*. A *conversation* seats agents in its *roles*. Each entry into a state begins a
*turn*, in which the agents that are *awaited* make one *move* each. A *route* chooses the next state.

Begin with `protocol` (the format), `position` and `referee`: (protocol, position, event) -> position. `legality` says
which moves it takes, `briefs` what one agent is shown, and `transcript` how the record is written and verified.
`checker`, `graph` and `visibility` find what is wrong with a protocol.

The store is used only by `service`, which keeps deadlines and calls judges, by `rows`, and by `tools` and `views`.
"""
