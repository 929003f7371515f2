"""Calls that wait for people.

A check puts a `Hold` on a request, and `hold` then records the call as `held`, on no node, so it outlives any of them.
Once enough approvers have agreed (`quorum`), whichever node gets to it checks the call again and lets it run.
"""
