"""Keeps the store from growing for ever.

    pruning   The list of pruners, which each feature adds to, and their schedule.
    calls     The pruners of calls: first their content, and later their records.
    digest    What stands in for pruned arguments while their idempotency key still holds.

The ledger is never pruned.
"""
