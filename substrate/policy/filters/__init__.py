"""Filters: what is taken out of, or stopped in, a call's arguments and results before anything stores them.

A filter has `patterns`, which a `scan` applies, or a judge: any tool that answers with a verdict. `pipeline` says which
filters hold for a call, and runs them in order. Arguments pass it in `feature`, and all a provider says in `results`.
"""
