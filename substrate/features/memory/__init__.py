"""Shared memory without lost updates: versioned JSON values, their history, watches and leases.

A *space* is a namespace of keys, or one agent's `private/`. Its one counter numbers its changes and its leases in the
order of their commits. A watch is only a position in that order, so it can go on at any node.

Begin with `values` and `leases`, which have the tools. `changes` has the SQL of values, and `keys` their spelling.
"""
