"""The protocol that lists and calls tools, whose `messages` docs/guides/connect/didcomm-tools.md defines.

`handler` serves a peer that calls ours. `provider` offers a peer's own, and makes a `remote_call` for each use.
"""
