"""Refereed conversations. docs/protocols.md gives the format, and docs/conversations.md how to take part.

A *protocol* is a graph of *states*. A *conversation* seats agents in its *roles*. Each entry into a state begins a
*turn*, in which the agents that are *awaited* make one *move* each. A *route* chooses the next state.

Pure, with no I/O:

    protocol          The format.
    graph, bounds     Every way from state to state, and the most that a conversation can take of them.
    checker, sight    What is wrong with a protocol.
    leaks             Which secrets it would give away by default.
    drawing           A protocol as a diagram.
    position, events  Where a conversation stands, and what can happen to it.
    referee           (protocol, position, event) -> position. `legality` says which moves it takes.
    editions          Which release's rules a conversation is held to.
    progress          Whether every side only repeats itself. `first_progress` is the first edition's rule.
    briefs            What one agent is told.
    opening           What an opener's arguments mean.
    transcript        The record.
    verifier          Checks and replays a transcript. `testimony` holds each entry to its envelope.

At the edge:

    loading           From files, and the library.
    rows, hall        Conversations in the store, their deadlines and their judges.
    tools             The built-in tools.
"""
