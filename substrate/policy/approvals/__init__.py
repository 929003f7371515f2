"""Calls that wait for people.

A rule puts a `Hold` on a request. The gate's last check then records the call as `held`, on no node, so it outlives any
of them. Once enough approvers have agreed, whichever node gets to it checks the call again and lets it run.
"""
