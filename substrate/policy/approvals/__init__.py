"""Calls that wait for people.

A check puts a `Hold` on a request, and `checks` then records the call as `held`, on no node, so it outlives them all.
Once enough approvers have agreed (`quorum`), whichever node gets to it checks the call again and lets it run.
"""
