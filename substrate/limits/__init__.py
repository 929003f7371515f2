"""Rates and budgets, which hold across nodes.

    money      Exact amounts, and what a call costs in the end.
    periods    The `/min` of a rate and the `/day` of a budget.
    settings   The config's `costs` and `limits`.
    draws      Which counters a call draws on, and what it is told if one has too little. No I/O.
    rows       The SQL.
    accounts   Reserves in the transaction that records a call, and settles in that of its outcome.
    tools      Who spent what, and what is left.

Whatever settling needs is among the call's claims, `reserved` and `budgets`, so that any node can do it.
"""
