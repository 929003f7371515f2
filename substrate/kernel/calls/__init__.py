"""Durable calls: each is on disk before it is dispatched, and its outcome is on disk before anyone hears it.

Begin at `gateway`, where a door hands in a request. The request passes the checks of its `route`: the kernel's own
are in `checks`, and features add theirs through `hooks`. The `runner` then takes it as a `live` call through record,
dispatch and outcome, which the `writer` commits for many calls at once. `states` has the moves that a call can make.

`placement`, `inbox`, `recall`, `resumption` and `recovery` are for calls that change nodes or outlive one. All SQL on
the table `calls` is in `rows`, `pruning` and, for other folders to read by, `lookup`.
"""
