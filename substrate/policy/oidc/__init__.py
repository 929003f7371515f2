"""JWTs from the identity providers that the config trusts, as a credential at every door.

Begin with `feature`, which joins an issuer's `keys` and what a token's `claims` prove to the roster. The OAuth client
of the MCP adapter uses `discovery` too.
"""
