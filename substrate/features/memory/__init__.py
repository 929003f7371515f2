"""Shared memory without lost updates: versioned JSON values, their history, watches and leases.

keys      How a key is spelled, and in which space it lies. A space is a namespace, or one agent's `private/`.
spaces    Each has one counter, which numbers its changes and its leases in the order of their commits.
changes   The one table that holds values, their history and what watches read.
values    Compare-and-swap, expiry and an agent's limits.
watching  Waiting for the changes after a cursor.
leases    Exclusive, expiring claims on a key, with fencing tokens.
pruning   Clears away what has expired or is too old.
"""
