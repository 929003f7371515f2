"""The client side of MCP, for one connection to one server. Begin with `session`.

connector  Opens a session: over `stdio` or `http`, and by the `handshake` in the era that the server speaks.
session    MCP in both eras. `inputs`, `subscriptions` and `tasks` carry what goes beyond one request and answer.
peer       Pairs requests with their answers. `frames` cuts a stream into messages.
launch     What exactly to execute, with the broker's own files hidden. `process` runs it.
"""
