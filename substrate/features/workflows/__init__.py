"""Durable workflows. docs/guides/coordinate/workflows.md is the manual.

A *workflow* is a block of *steps*. A *run* is a call that no node holds: all there is of it is a row. Its state is a
flat map of *nodes*, one for each step, item, round or turn, named by *paths* such as `each/3/fetch`.

After every event the whole workflow is walked from the top. A node that has ended gives its value at once, and one that
must wait raises `Pending`. So each construct reads as straight-line code, and yet the state is plain JSON.

A run keeps the *edition* of the rules that it began under, so that its history always replays. A change to what the
walk does, or to a text that it stores, must leave the earlier editions as they were.

Begin with `definition` (the format), `state` and `reducer`: (workflow, state, event) -> effects. The reducer walks
`flow` on a `machine`. The kinds of step are in `actions`, `evaluation`, `plans` and `agent_loop`. `side_effects`,
`compensation` and `repeats` see that each effect happens once. All of that is pure, and so are the checkers.

Only these do I/O: `intake` begins and ends runs as calls, `engine` stores events and carries out effects, `rows` has
the SQL, and `catalogue` and `tools` offer workflows to agents.
"""
