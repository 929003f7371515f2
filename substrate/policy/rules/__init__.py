"""An operator's rules, which can deny a call that the rights allow, or hold it for approval.

`verdict` says what the rules make of one call, without I/O, and `opa` puts the same question to an OPA server.
"""
