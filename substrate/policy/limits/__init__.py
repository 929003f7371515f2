"""Rates and budgets, which hold across nodes.

    money         Exact amounts, and what a call costs in the end.
    periods       The `/min` of a rate and the `/day` of a budget.
    settings      The config's `costs` and `limits`.
    charges         Which counters a call charges on, and what it is told if one has too little. No I/O.
    windows       How many calls a rate has admitted within the last period. No I/O.
    rows          The counters' SQL.
    accounts      Reserves in the transaction that records a call, and settles in that of its outcome.
    tools         Who spent what, and what is left.

A call that reports its own cost is metered: it reserves just before its dispatch, and may have to wait for that.

    bounds        Which calls are metered, and the most that each can cost.
    turns         Whether one goes ahead, waits or is refused. No I/O.
    reservations  Its share of each budget, in the store.
    stage         Waits for that share, dispatches, and gives back what was not spent.

Whatever settling needs is among the call's claims, `reserved`, `budgets` and `metered`, so that any node can do it.
"""
