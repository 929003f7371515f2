"""JWTs from the identity providers that the config trusts, as a credential at every door.

settings       Which issuers are trusted, and how their claims are read.
discovery      An issuer's metadata. The OAuth client of the MCP adapter uses it too.
keys           An issuer's signing keys, cached.
claims         What a token proves, decided without I/O.
authenticator  Joins these to the roster, and enrols newcomers.
"""
