"""Rates and budgets, which hold across nodes.

A call takes its debits from `counters` in the transaction that records it, and is settled in that of its outcome. All
that settling needs is in the call's record, so any node can do it. A call that reports its own cost is metered
instead: `stage` reserves for it just before its dispatch, and it may have to wait for room (`reservations`).
"""
