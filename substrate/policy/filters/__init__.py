"""Filters: what is taken out of, or stopped in, a call's arguments and results before anything stores them.

A filter has patterns (`patterns`, applied by `scanning`) or a judge, which is any tool that answers with a verdict
(`judge`). `reach` says which filters hold for a call and which parts of it they see, and a `Sieve` runs them in order.
Arguments pass it in the gate, and all that a provider says passes it in `results`. `traces` keeps what a filter would
have caught out of refusals and the log.
"""
